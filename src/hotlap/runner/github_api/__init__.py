"""GitHub's API for one job: reads come from git and from the run, and writes are recorded."""
