"""One file for each command, in the groups of `hotlap --help`."""
