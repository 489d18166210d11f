"""What steps share, and how one runs: its condition, its contexts and what it can change."""
