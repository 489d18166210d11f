"""The formats of benchmark results. `reader.py` lists them."""
