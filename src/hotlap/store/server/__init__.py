"""The tables that only a team server uses."""
