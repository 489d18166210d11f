"""Reads, writes, merges and imports JUnit XML reports."""
