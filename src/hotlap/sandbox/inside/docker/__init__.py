"""The `docker` wrapper, which keeps a job to its own containers and devices."""
