"""GitHub's runner scale sets, as its own client `actions/scaleset` uses them."""
