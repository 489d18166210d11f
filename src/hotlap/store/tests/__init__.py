"""The history of tests: each report's results, and each test's usual time."""
