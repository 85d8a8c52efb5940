"""Simulations with a known answer."""
