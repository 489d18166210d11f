"""On the `PYTHONPATH` of a cell's command, so it holds nothing but `sitecustomize`."""
