"""Asks each vendor's driver for its devices."""
