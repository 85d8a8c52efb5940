"""Sensor-space processing of MNE objects: reading, preprocessing, noise estimation, whitening."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
