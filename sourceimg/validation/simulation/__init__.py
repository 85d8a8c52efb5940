"""Simulated sources, noise and epochs, and an analytic sphere model."""
