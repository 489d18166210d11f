"""Clients of GitHub. Their calls block, and they know nothing of runs or of the store."""
