"""Stiffness assembly, source loads and the linear solver of the finite-element model."""
