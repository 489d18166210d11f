"""`hotlap env`: the report of a machine's devices, compilers and frameworks."""
