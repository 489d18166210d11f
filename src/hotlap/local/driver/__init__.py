"""Drives the runs of one command, on asyncio."""
