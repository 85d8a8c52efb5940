"""Noise models, priors, and the inverse problem that combines them with an operator and data."""
