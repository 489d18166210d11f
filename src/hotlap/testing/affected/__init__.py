"""`--affected`: learns what each test uses, and leaves out those that no change can reach."""
