"""The study file's ``[head]`` table."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from ...head.anatomy.fit_quality import check_max_distance
from ...head.anatomy.fsaverage import TEMPLATE_SUBJECT, list_copied_paths
from ...head.anatomy.source_space import SourceSpaceOptions
from ...head.anatomy.subject import find_subjects_dir, list_subject_paths
from ...head.anatomy.template import find_full_fsaverage
from ...head.bem.model import check_conductivity
from ...head.fem.anatomy_meshes import FIVE_TISSUES, THREE_TISSUES, check_step
from ...head.fem.tissues import normalize_tissue_name
from .base import ConfigTable, InputPath, Lowercase, OneOrMany, resolve_path

_LOCATION_KEYS = ("sources", "spacing", "n_locations", "labels")
_FEM_KEYS = ("mesh", "step", "source_tissues")
# Some formats store a mesh in two files with the same stem.
_COMPANION_SUFFIXES = {".node": ".ele", ".ele": ".node", ".xdmf": ".h5"}


def _parse_sources(text: Any, info: ValidationInfo) -> str | Path:
    if isinstance(text, Path) or ".fif" in str(text):
        return resolve_path(text, info)
    kind = str(text).strip().lower()
    return {"gray": "grey", "surface": "cortex", "grid": "volume"}.get(kind, kind)


def _parse_conductivity(value: Any) -> tuple[float, ...] | dict[str, float]:
    if not isinstance(value, dict):
        return check_conductivity(value)
    for name, sigma in value.items():
        if type(sigma) not in (int, float) or not 1e-4 <= sigma <= 10:
            raise ValueError(
                f"The conductivity of {name} must be 0.0001 to 10, in S/m, got {sigma!r}."
            )
    return {normalize_tissue_name(name): float(sigma) for name, sigma in value.items()}


def _parse_spacing(value: Any) -> str | float:
    text = str(value).strip().lower()
    try:
        return float(text)
    except ValueError:
        return text.replace("-", "")


_FileOrTable = BeforeValidator(lambda v: v if isinstance(v, dict | ConfigTable) else {"file": v})


class MeshConfig(ConfigTable):
    """The arguments of `sourceimg.read_head_mesh`, and diffusion tensors with their layout."""

    file: InputPath
    tissues: Annotated[dict[int, str] | Literal["simnibs"], Lowercase] | None = None
    unit: Annotated[Literal["mm", "cm", "m"], Lowercase] | None = None
    frame: Annotated[Literal["scanner", "mri", "head"], Lowercase] | None = None
    holes: Annotated[Literal["refuse", "close", "keep"], Lowercase] = "refuse"
    diffusion: InputPath | None = None
    layout: Annotated[Literal["fsl", "dipy", "mrtrix"], Lowercase] | None = None

    @model_validator(mode="after")
    def _check_tensor_layout(self) -> Self:
        if (self.diffusion is None) != (self.layout is None):
            raise ValueError(
                "diffusion (the tensor file) must be set together with layout, the program that "
                'wrote it: "fsl", "dipy" or "mrtrix".'
            )
        return self

    def list_inputs(self) -> list[Path]:
        """Return the named files, and the companion file of a two-file mesh."""
        suffix = _COMPANION_SUFFIXES.get(self.file.suffix.lower())
        return super().list_inputs() + ([self.file.with_suffix(suffix)] if suffix else [])


class LeadfieldConfig(ConfigTable):
    """A lead field from another tool. The keys are the arguments of `sourceimg.read_leadfield`."""

    file: InputPath
    frame: Annotated[str, Lowercase] | None = None
    unit: Annotated[str, Lowercase] | None = None
    scale: float | dict[str, float] | None = None
    ch_names: list[str] | None = None
    reference: str | None = None
    positions: InputPath | None = None
    sensors: InputPath | None = None
    surface: InputPath | None = None
    fiducials: dict[str, tuple[float, float, float]] | None = None
    mri: InputPath | None = None
    resolution: str | None = None
    variable: str | None = None
    check: bool = True


class HeadConfig(ConfigTable):
    """The head model and its source space; by default the cortex of the template."""

    model: Annotated[Literal["bem", "template", "sphere", "fem"], Lowercase] | None = None
    subject: str | None = None
    subjects_dir: InputPath | None = None
    trans: InputPath | None = None
    max_distance: Annotated[float, AfterValidator(check_max_distance)] | None = None
    conductivity: Annotated[Any, PlainValidator(_parse_conductivity)] = None
    ico: Annotated[int, Field(ge=2, le=4)] | None = None
    sources: Annotated[str | Path, PlainValidator(_parse_sources)] | None = None
    spacing: Annotated[str | float, PlainValidator(_parse_spacing)] | None = None
    n_locations: int | None = None
    labels: Annotated[list[str], OneOrMany] = []
    atlas: str = "aparc"
    mesh: Annotated[MeshConfig, _FileOrTable] | None = None
    step: Annotated[float, AfterValidator(check_step)] | None = None
    source_tissues: Annotated[list[str], OneOrMany] = []
    forward: InputPath | None = None
    leadfield: Annotated[list[Annotated[LeadfieldConfig, _FileOrTable]], OneOrMany] = []

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        model_keys = ("model", "conductivity", "ico", *_LOCATION_KEYS, *_FEM_KEYS)
        if self.forward:
            self._reject_keys("a forward file", *model_keys, "leadfield", "trans")
        elif self.leadfield:
            self._reject_keys("a leadfield", *model_keys)
        elif self.is_fem:
            self._check_fem()
        elif isinstance(self.conductivity, dict) or any(getattr(self, key) for key in _FEM_KEYS):
            raise ValueError(
                f"{', '.join(_FEM_KEYS)} and a table of conductivities are for finite elements; "
                'set model = "fem", or remove them.'
            )
        elif self.model == "sphere":
            self._reject_keys("a sphere", "ico")
        elif self.model == "template":
            self._reject_keys("the template", "subject", "subjects_dir")
        if len(self.leadfield) > 2:
            raise ValueError("leadfield takes one file, or two: one for EEG and one for MEG.")
        if self.subject is None and (self.subjects_dir or self.model == "bem"):
            raise ValueError("subject is missing; set subject and subjects_dir.")
        if self.subject not in (None, TEMPLATE_SUBJECT) and self.subjects_dir is None:
            raise ValueError("subjects_dir, the directory that contains the subject, is missing.")
        takes_trans = self.leadfield or self.mesh or self.model in ("template", "fem")
        if self.subject is None and self.trans and not takes_trans:
            raise ValueError(
                "trans requires an anatomy; set subject and subjects_dir, or "
                'model = "template" if it maps to fsaverage.'
            )
        if self.subjects_dir and self.subjects_dir.is_dir():
            try:
                find_subjects_dir(str(self.subject), self.subjects_dir)
            except FileNotFoundError as error:
                raise ValueError(str(error)) from error
        SourceSpaceOptions(**self.locations)
        return self

    def _check_fem(self) -> None:
        self._reject_keys("finite elements", "ico")
        if isinstance(self.conductivity, tuple):
            raise ValueError(
                "Finite elements take each conductivity with its tissue's name, such as "
                "conductivity = { skull = 0.006 }."
            )
        if self.mesh is None:
            tissues = FIVE_TISSUES if self.subject in (None, TEMPLATE_SUBJECT) else THREE_TISSUES
            for name in (*(self.conductivity or ()), *self.source_tissues):
                if normalize_tissue_name(name) not in tissues.values():
                    raise ValueError(
                        f"This head has no {name!r}, only {', '.join(tissues.values())}."
                    )
        elif not (self.subject or self.trans or self.mesh.frame == "head"):
            raise ValueError(
                "The mesh is not coregistered; set subject and subjects_dir, or trans, or the "
                'mesh\'s frame = "head".'
            )

    def _reject_keys(self, model: str, *keys: str) -> None:
        if unused := [key for key in keys if getattr(self, key)]:
            raise ValueError(f"{' and '.join(unused)} cannot be used with {model}.")

    @property
    def is_fem(self) -> bool:
        """Whether the model uses finite elements, which is the default if ``mesh`` is set."""
        return self.model == "fem" or (self.model is None and self.mesh is not None)

    @property
    def locations(self) -> dict[str, Any]:
        """The keyword arguments that define the source space."""
        return {key: getattr(self, key) for key in (*_LOCATION_KEYS, "atlas")}

    def list_inputs(self) -> list[Path]:
        """Return the named files, their companions, and the anatomy files that are read."""
        paths = [path for key, path in self.iter_paths() if key != "subjects_dir"]
        if self.leadfield:
            from ...head.leadfield import find_companion_files

            for leadfield in self.leadfield:
                paths += find_companion_files(leadfield.file)
        if self.mesh:
            paths += self.mesh.list_inputs()
        if self.subject and self.subjects_dir:
            paths += list_subject_paths(self.subjects_dir / self.subject, self.atlas)
        elif fsaverage := find_full_fsaverage():
            paths += list_copied_paths(fsaverage)
        return paths
