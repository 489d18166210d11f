"""What is particular to GitHub and Gitea: their commit statuses and their payloads."""
