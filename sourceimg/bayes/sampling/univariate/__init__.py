"""Samplers for the one-dimensional conditional densities of single-component Gibbs."""
