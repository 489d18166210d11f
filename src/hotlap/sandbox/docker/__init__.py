"""The machine's Docker, as jobs share it."""
