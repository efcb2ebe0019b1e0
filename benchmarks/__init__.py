"""Benchmarks: our backends beside their rivals, in one run."""
