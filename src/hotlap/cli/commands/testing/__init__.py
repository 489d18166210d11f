"""The commands that run tests and gates, and read their results."""
