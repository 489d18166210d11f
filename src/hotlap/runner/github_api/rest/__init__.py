"""The REST routes under /repos/OWNER/REPO, by subject."""
