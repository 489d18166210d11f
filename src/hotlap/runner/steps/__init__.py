"""A job's steps: their order, conditions and contexts, and what each can change."""
