"""Analyses built on the inverse methods."""
