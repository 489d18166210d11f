"""What a job shows: masked lines, annotations and notes."""
