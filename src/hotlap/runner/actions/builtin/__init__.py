"""Actions that Hotlap implements itself. `interface.py` has all that they can use."""
