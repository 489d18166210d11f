"""What Hotlap keeps in its state folder: all of its SQL, and its stored files."""
