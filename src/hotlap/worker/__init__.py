"""Runs jobs on this machine, for any driver: lease, sandbox, run, clean up, report."""
