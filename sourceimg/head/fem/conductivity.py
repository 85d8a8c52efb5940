"""The conductivity of each element."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
from scipy.linalg import polar

from ..._utils.spelling import find_closest_match
from ...sensors.channel_names import format_names
from .mesh.head_mesh import HeadMesh
from .tissues import CONDUCTIVITIES, normalize_tissue_name

type Conductivity = Mapping[str, float] | np.ndarray | None

# In S/m. The lower bound allows for the smallest eigenvalue of an anisotropic skull.
_MIN_CONDUCTIVITY, _MAX_CONDUCTIVITY = 1e-4, 10


def resolve_tissue_conductivities(
    mesh: HeadMesh, conductivity: Mapping[str, float] | None
) -> dict[str, float]:
    """Return each tissue's conductivity: from ``conductivity``, or else from Table 5.7."""
    overrides = {normalize_tissue_name(name): value for name, value in (conductivity or {}).items()}
    if unknown := [name for name in overrides if name not in mesh.tissues]:
        raise ValueError(
            f"A conductivity is given for {unknown[0]!r}, but the mesh's tissues are "
            f"{format_names(mesh.tissues, 14)}; did you mean "
            f"{find_closest_match(unknown[0], mesh.tissues)!r}?"
        )
    table = CONDUCTIVITIES | overrides
    if missing := [name for name in mesh.tissues if name not in table]:
        raise ValueError(
            f"No conductivity is known for the tissue {format_names([repr(n) for n in missing])}. "
            f"Give it in S/m, as in conductivity={{{missing[0]!r}: 0.33}}, or read the mesh with "
            f"tissues={{number: name}} and names from: {', '.join(CONDUCTIVITIES)}."
        )
    for name, value in overrides.items():
        if not (isinstance(value, Real) and _MIN_CONDUCTIVITY <= float(value) <= _MAX_CONDUCTIVITY):
            raise ValueError(
                f"The conductivity of {name} is {value!r}; give it in S/m, from "
                f"{_MIN_CONDUCTIVITY} to {_MAX_CONDUCTIVITY}. Air is left out of a mesh."
            )
    return {name: float(table[name]) for name in mesh.tissues}


def element_conductivities(mesh: HeadMesh, conductivity: Conductivity = None) -> np.ndarray:
    """Validate conductivities, and expand them to the elements.

    Parameters
    ----------
    mesh : HeadMesh
        The head mesh.
    conductivity : dict | array | None
        As in `sourceimg.fem_forward`.

    Returns
    -------
    conductivity : array, shape (n_elements,) or (n_elements, 3, 3)
        In S/m.
    """
    if conductivity is None or isinstance(conductivity, Mapping):
        return np.array([*resolve_tissue_conductivities(mesh, conductivity).values()])[mesh.labels]
    sigmas, count = np.asarray(conductivity, float), len(mesh.elements)
    if sigmas.shape not in [(count,), (count, 3, 3)]:
        raise ValueError(
            f"conductivity has shape {sigmas.shape}; give a dict such as {{'skull': 0.01}}, or an "
            f"array of shape ({count},) or ({count}, 3, 3), with one entry for each element."
        )
    with np.errstate(invalid="ignore"):
        is_valid = _is_in_range(sigmas, _MIN_CONDUCTIVITY * (1 - 1e-6), _MAX_CONDUCTIVITY + 1e-5)
    if not is_valid.all():
        names = [mesh.tissues[label] for label in np.unique(mesh.labels[~is_valid])]
        kind = "a symmetric tensor with eigenvalues" if sigmas.ndim == 3 else "a number"
        raise ValueError(
            f"{(~is_valid).sum():,} elements of {format_names(names)} have no valid conductivity "
            f"(the first is element {is_valid.argmin()}); each needs {kind} from "
            f"{_MIN_CONDUCTIVITY} to {_MAX_CONDUCTIVITY} S/m."
        )
    return sigmas


def _is_in_range(sigmas: np.ndarray, low: float, high: float) -> np.ndarray:
    if sigmas.ndim == 1:
        return (sigmas > low) & (sigmas < high)
    skew = abs(sigmas[:, [0, 0, 1], [1, 2, 2]] - sigmas[:, [1, 2, 2], [0, 0, 1]]).sum(axis=1)
    is_symmetric = skew <= 1e-5 * np.trace(sigmas, axis1=1, axis2=2)
    identity = np.eye(3)
    is_above_low = is_positive_definite(sigmas - low * identity)
    return is_symmetric & is_above_low & is_positive_definite(high * identity - sigmas)


def is_positive_definite(tensors: np.ndarray) -> np.ndarray:
    """Test symmetric tensors for positive definiteness, by their leading minors."""
    (a, b, c), (_, d, e), (_, _, f) = tensors.transpose(1, 2, 0)
    minor = a * d - b * b
    return (a > 0) & (minor > 0) & (f * minor - a * e * e + 2 * b * c * e - d * c * c > 0)


def rotate_conductivities(sigmas: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Rotate conductivity tensors by the orthogonal polar factor of ``matrix``."""
    if sigmas.ndim == 1:
        return sigmas
    rotation = polar(matrix[:3, :3])[0]
    return (sigmas.reshape(-1, 9) @ np.kron(rotation, rotation).T).reshape(-1, 3, 3)
