"""`hotlap assert`: checks of versions, sizes and a clean tree that can fail a job."""
