"""Manifests and downloads of public data sets."""
