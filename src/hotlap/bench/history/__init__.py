"""Benchmark results over a repository's commits."""
