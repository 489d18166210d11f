"""Code that runs where the job's steps run. Standard library only, from Python 3.9.

It is imported as the top-level package `inside`, so its imports are relative.
"""
