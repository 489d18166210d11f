"""Which waiting job goes to which worker, and what it is sent there."""
