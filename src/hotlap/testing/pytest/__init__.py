"""Runs a pytest suite in processes that may crash or hang, by way of a plugin inside them."""
