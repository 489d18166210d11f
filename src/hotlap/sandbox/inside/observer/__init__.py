"""Finds out what a job's steps see of their source, by being the file system that holds it.

The source is the lowest layer of the job's folder, and this process serves it through FUSE. So the
kernel resolves every path, whatever program or call names it, and asks about each only once.
"""
