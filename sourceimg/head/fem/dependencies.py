"""The packages of the extra ``fem``, with installation instructions if one is missing."""

try:
    import meshio
    import pyamg
    import skfem
except ImportError as error:
    raise ImportError(
        "Finite-element heads need more packages; run: pip install scikit-fem pyamg meshio "
        '(or the extra ".[fem]")'
    ) from error

__all__ = ["meshio", "pyamg", "skfem"]
