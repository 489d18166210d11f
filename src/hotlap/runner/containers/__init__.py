"""Containers that Hotlap starts for a job, through the `docker` command."""
