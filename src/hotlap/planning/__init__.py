"""Which workflows an event starts, and all that each of those runs is made from."""
