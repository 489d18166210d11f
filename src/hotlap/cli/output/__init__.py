"""What several commands print: a run's progress, its summary, marks and tables."""
