"""Finite-element meshes: elements, readers and construction from segmentations."""
