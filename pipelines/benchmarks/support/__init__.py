"""Modules that the benchmark scripts import: data, simulations and task definitions."""
