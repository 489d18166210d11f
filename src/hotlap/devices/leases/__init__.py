"""Shares the machine's devices among all its users and processes."""
