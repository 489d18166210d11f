"""The commands, in the groups of `hotlap --help`."""
