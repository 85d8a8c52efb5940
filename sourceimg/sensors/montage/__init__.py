"""Electrode positions."""
