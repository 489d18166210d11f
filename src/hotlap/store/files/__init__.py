"""The files of the state folder: where they lie, and the logs, caches and artifacts among them."""
