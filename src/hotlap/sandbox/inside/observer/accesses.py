"""How much of a path a step has seen. Each kind includes those before it."""

FOUND = 0  # whether it is there, its type, its mode, and where a link leads
FOUND_BY_BUILD = 1  # a file of which a Python build backend has asked only for the status
MEASURED = 2  # a file's size
READ = 3  # a file's content, or a folder's entries
