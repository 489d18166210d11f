"""The commands that show and share this machine's devices."""
