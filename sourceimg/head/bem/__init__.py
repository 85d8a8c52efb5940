"""Boundary-element head models."""
