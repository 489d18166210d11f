"""What earlier runs of the tests found, and how a new report joins them."""
