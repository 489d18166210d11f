"""`hotlap doctor`: tries what jobs need of this machine."""
