"""The commands for a run that has failed."""
