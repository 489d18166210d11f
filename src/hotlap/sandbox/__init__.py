"""A job's machine: its folder, mounts, processes, devices and Docker."""
