"""Saves a failed job, and resumes it from the step that failed."""
