"""A sandbox whose files are stacked from layers, which other jobs can start from too."""
