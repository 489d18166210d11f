"""Starts workers when jobs wait for them, through Slurm or a team's own commands."""
