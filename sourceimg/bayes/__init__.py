"""Priors, samplers, optimizers and convergence diagnostics that operate on arrays."""

import lazy_loader

# The names are listed in __init__.pyi, and loaded on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
