"""The commands that set up a repository or a shell."""
