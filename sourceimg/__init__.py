"""Find where in the brain EEG and MEG signals come from."""

import lazy_loader

# The names are listed in __init__.pyi. Loading them on first use keeps `--help` instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
