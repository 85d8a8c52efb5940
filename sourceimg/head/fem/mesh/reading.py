"""Read a head from a mesh file, a labelled volume, or a file of FieldTrip or Brainstorm."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from ...._utils.files.array_tree import (
    open_tree,
    read_numbers,
    read_string,
    read_strings,
    to_lazy_array,
)
from ...._utils.memory import check_memory
from ...._utils.warnings import HeadModelWarning
from ...leadfield.geometry import to_indices
from ..dependencies import meshio
from ..tissues import SIMNIBS_ELECTRODES, SIMNIBS_TISSUES, Tissues, resolve_tissue_table
from .construction import mesh_from_elements
from .head_mesh import HeadMesh
from .segmentation import mesh_from_volume

_VOLUME_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh")
_LABEL_FIELDS = ("gmsh:physical", "medit:ref", "tetgen:ref", "tissue", "label", "labels", "tag")
# FieldTrip may store a mask or a probability map per tissue. Ties go to the first.
_FIELDTRIP_MAPS = ("white", "gray", "csf", "brain", "skull", "scalp")
# The memory for reading, per byte of a mesh file and per value of a volume.
_BYTES_PER_BYTE, _BYTES_PER_VOXEL = 4, 24


@dataclass(frozen=True)
class _FileContent:
    """The content of a file: points and elements for a mesh, or an affine for a volume."""

    labels: np.ndarray
    names: Mapping[int, str]
    points: np.ndarray | None = None
    elements: np.ndarray | None = None
    affine: np.ndarray | None = None
    unit: str = "mm"
    frame: str = "scanner"


def read_head_mesh(
    path: str | Path,
    tissues: Tissues = None,
    *,
    unit: str | None = None,
    frame: str | None = None,
    step: float | None = None,
    holes: str = "refuse",
) -> HeadMesh:
    """Read and check a head for `sourceimg.fem_forward`.

    Parameters
    ----------
    path : path-like
        Labelled tetrahedra or hexahedra in any format that meshio reads, such as SimNIBS's
        ``.msh``; a labelled volume (``.nii``, ``.nii.gz``, ``.mgz``); or a ``.mat`` file with a
        segmentation or mesh of FieldTrip, or a mesh of Brainstorm.
    tissues : dict | "simnibs" | None
        The name of each tissue number, such as ``{1: "skin", 2: "skull", 3: "brain"}``. These
        replace any names in the file. SimNIBS's meshes are recognised.
    unit : "mm" | "cm" | "m" | None
        By default the file's own, or else millimetres.
    frame : "scanner" | "mri" | "head" | None
        By default the scanner's coordinates, which SimNIBS and NIfTI files have. ``"mri"`` is
        FreeSurfer's surface coordinates.
    step, holes
        For a volume, as in `sourceimg.head.fem.mesh_from_volume`.

    Returns
    -------
    mesh : HeadMesh
        In metres, with the tissue of each element.

    Examples
    --------
    >>> mesh = sourceimg.read_head_mesh("labels.nii.gz", {1: "skin", 2: "skull", 3: "brain"})
    """
    path, tissue_table = Path(path).expanduser(), resolve_tissue_table(tissues)
    if path.name.lower().endswith(_VOLUME_SUFFIXES):
        labels, affine = read_volume(path)
        is_charm = path.name.startswith("final_tissues")
        content = _FileContent(labels, SIMNIBS_TISSUES if is_charm else {}, affine=affine)
    else:
        content = _read_matlab(path) if path.suffix.lower() == ".mat" else _read_mesh(path)
    names = {**content.names, **tissue_table}
    unit, frame = unit or content.unit, frame or content.frame
    if content.affine is not None:
        return mesh_from_volume(
            content.labels, content.affine, names, unit=unit, frame=frame, step=step, holes=holes
        )
    if step is not None or holes != "refuse":
        raise ValueError(f"step and holes apply to a labelled volume, but {path} is a mesh.")
    points, elements = np.asarray(content.points), np.asarray(content.elements)
    labels = np.ravel(content.labels)
    if content.names == SIMNIBS_TISSUES or tissue_table == SIMNIBS_TISSUES:
        elements, labels = _remove_electrodes(elements, labels, names)
    return mesh_from_elements(points, elements, labels, names, unit=unit, frame=frame)


def _remove_electrodes(
    elements: np.ndarray, labels: np.ndarray, names: Mapping[int, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Remove the stimulation electrodes of a SimNIBS mesh, unless ``names`` has their labels."""
    first, last = SIMNIBS_ELECTRODES
    is_electrode = (labels >= first) & (labels <= last) & ~np.isin(labels, list(names))
    if not is_electrode.any():
        return elements, labels
    message = f"{is_electrode.sum():,} elements are SimNIBS's electrodes and gel, and are left out"
    remedy = "name their numbers in tissues to keep them"
    warnings.warn(f"{message}; {remedy}.", HeadModelWarning, stacklevel=3)
    return elements[~is_electrode], labels[~is_electrode]


@contextmanager
def _wrap_read_errors(path: Path, content: str) -> Iterator[None]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is a directory; give a file path.")
    try:
        # meshio prints a message for each format that fails, and then calls sys.exit.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except (Exception, SystemExit) as error:
        reason = "" if isinstance(error, SystemExit) else f" ({str(error).strip()[:200]})"
        raise ValueError(
            f"{path} cannot be read as {content}{reason}; check that it is the right file and "
            "that it is complete."
        ) from error


def read_volume(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of a NIfTI or MGZ file, and the affine to scanner coordinates."""
    with _wrap_read_errors(path, "a volume"):
        image: Any = nibabel.squeeze_image(nibabel.load(path))
    required_bytes = _BYTES_PER_VOXEL * int(np.prod(image.shape, dtype=float))
    check_memory(required_bytes, f"Reading {path}", "crop it, or resample it to larger voxels")
    with _wrap_read_errors(path, "a volume"):
        values = np.asarray(image.dataobj)
    return values.reshape(*values.shape[:3], *(n for n in values.shape[3:] if n > 1)), image.affine


def _read_mesh(path: Path) -> _FileContent:
    if path.is_file():
        check_memory(_BYTES_PER_BYTE * path.stat().st_size, f"Reading {path}", "use a coarser mesh")
    with _wrap_read_errors(path, "a mesh"):
        mesh = meshio.read(path)
    solids = [index for index, block in enumerate(mesh.cells) if block.dim == 3]
    kinds = sorted({mesh.cells[index].type for index in solids})
    if kinds not in (["tetra"], ["hexahedron"]):
        raise ValueError(
            f"The solid elements in {path} are: {', '.join(kinds) or 'none'}. A head must be "
            "filled with linear tetrahedra alone, or with linear hexahedra alone."
        )
    fields = {name.lower(): values for name, values in mesh.cell_data.items()}
    integers = [name for name, values in fields.items() if values[solids[0]].dtype.kind in "iu"]
    candidates = [name for name in _LABEL_FIELDS if name in fields][:1] or integers
    if len(candidates) != 1:
        raise ValueError(
            f"{path} has no unique tissue label field (its cell data: "
            f"{', '.join(fields) or 'none'}); store the tissue numbers as cell data named 'tissue'."
        )
    tags = fields[candidates[0]]
    labels = np.concatenate([np.ravel(tags[index]) for index in solids])
    # SimNIBS tags the surface of each tissue with its number plus 1000.
    faces = [tags[index] for index, block in enumerate(mesh.cells) if block.dim == 2]
    is_simnibs = bool(faces) and all((face > 1000).all() for face in faces)
    names = dict(SIMNIBS_TISSUES) if is_simnibs else {}
    if candidates == ["gmsh:physical"]:
        names |= {int(tag[0]): name for name, tag in mesh.field_data.items() if tag[1] == 3}
    elements = np.vstack([mesh.cells[index].data for index in solids])
    return _FileContent(labels, names, mesh.points, elements)


def _read_matlab(path: Path) -> _FileContent:
    with open_tree(path) as tree:
        for struct in (tree, *(tree[name] for name in tree.list_structs())):
            if not isinstance(struct, Mapping):
                continue
            if {"Vertices", "Elements", "Tissue"} <= set(struct):
                fields = "Vertices", "Elements", "Tissue", "TissueLabels"
                return _parse_matlab_mesh(struct, *fields, "m")
            unit = read_string(struct.get("unit")) or "mm"
            if {"pos", "tissue"} <= set(struct) and (kinds := {"tet", "hex"} & set(struct)):
                return _parse_matlab_mesh(struct, "pos", min(kinds), "tissue", "tissuelabel", unit)
            if "transform" in struct and {"tissue", "seg", *_FIELDTRIP_MAPS} & set(struct):
                return _parse_fieldtrip_volume(struct, unit)
    raise ValueError(
        f"{path} contains no mesh. Brainstorm's has Vertices, Elements and Tissue; FieldTrip's "
        "has pos, tet or hex, and tissue; and its segmentation has transform, and tissue or seg."
    )


def _read_tissue_names(struct: Mapping[str, Any], field: str) -> dict[int, str]:
    return dict(enumerate(read_strings(struct[field], field), 1)) if field in struct else {}


def _parse_matlab_mesh(
    struct: Mapping[str, Any], points: str, elements: str, labels: str, names: str, unit: str
) -> _FileContent:
    nodes = read_numbers(struct[points], points)
    indices = to_lazy_array(struct[elements], elements).read_values()
    corners = to_indices(indices, len(nodes), elements, 1)
    tissues = read_numbers(struct[labels], labels)
    return _FileContent(tissues, _read_tissue_names(struct, names), nodes, corners, unit=unit)


def _parse_fieldtrip_volume(struct: Mapping[str, Any], unit: str) -> _FileContent:
    affine = read_numbers(struct["transform"], "transform").astype(float)
    if affine.shape == (4, 4):
        affine[:3, 3] += affine[:3, :3].sum(axis=1)  # MATLAB counts voxels from one.
    if field := next((name for name in ("tissue", "seg") if name in struct), None):
        labels = read_numbers(struct[field], field)
        names = _read_tissue_names(struct, f"{field}label")
    else:
        names = dict(enumerate((name for name in _FIELDTRIP_MAPS if name in struct), 1))
        maps = np.array([read_numbers(struct[name], name) for name in names.values()], np.float32)
        labels = (maps.argmax(axis=0) + 1) * (maps.sum(axis=0) >= 0.5)
    return _FileContent(labels, names, affine=affine, unit=unit)
