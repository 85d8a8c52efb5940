"""3D scenes and 2D figures."""

import lazy_loader

# The names are listed in __init__.pyi. Lazy loading keeps MNE out of the rendering process.
_get_attribute, _, _names = lazy_loader.attach_stub(__name__, __file__)
# These are public here, but implemented in the layer that imports this one.
_REPORT_NAMES = ("make_report", "make_spike_report")
__all__ = [*_names, *_REPORT_NAMES]


def __getattr__(name: str) -> object:
    if name in _REPORT_NAMES:
        from ..report import posterior

        return getattr(posterior, name)
    return _get_attribute(name)


def __dir__() -> list[str]:
    return list(__all__)
