"""Import lead fields from other tools as ``mne.Forward``."""

import lazy_loader

# Lazy, because the finite-element code imports some modules here but needs no reader.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
