"""Runs GitHub's own runner on this machine, for one job. It never talks to GitHub itself."""
