"""Runs the steps of one job, in an environment that a worker has set up."""
