"""Code that runs where the job's steps run. Standard library only, from Python 3.9."""
