"""The process supervisor, which builds a job's sandbox and is the parent of its processes."""
