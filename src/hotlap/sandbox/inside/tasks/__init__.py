"""The file work of built-in actions, done where the job's steps see the files."""
