"""Finite-element head models."""

import lazy_loader

# Lazy, so that modules such as tissues.py can be imported without the extra "fem".
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
