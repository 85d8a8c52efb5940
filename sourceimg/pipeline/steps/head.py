"""The head step: build, import or read the forward solution of a ``[head]`` table."""

import json
import warnings
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import mne
from threadpoolctl import threadpool_limits

from ..._utils.warnings import HeadModelWarning
from ...head.anatomy.coregistration import check_coregistration
from ...head.anatomy.device_position import has_digitised_points, lacks_head_position
from ...head.anatomy.fsaverage import TEMPLATE_SUBJECT
from ...head.anatomy.morph import TemplateMorph, template_morph
from ...head.anatomy.subject import Anatomy, find_subjects_dir
from ...head.anatomy.template import is_template
from ...head.bem.forward import bem_forward
from ...head.compatibility import check_same_sensors
from ...head.fem.mesh.cut import MeshCut
from ...head.forward import FIDUCIALS_ONLY_WARNING
from ...head.sphere import sphere_forward
from ...sensors.file_readers import read_forward
from ...sensors.meg_array import is_on_scalp_array
from ..config.head import HeadConfig
from ..engine.cache import CacheEntry
from .fem_head import make_fem_forward
from .sensor_data import read_sensors

_VERSION = 1
FORWARD_FILE, _RECORD_FILE, _CUT_FILE = "head-fwd.fif", "head.json", "mesh-cut.npz"
_SENSOR_SPHERE_WARNING = (
    "The on-scalp MEG array has no digitised points, so the head model is a sphere fitted to its "
    "sensors. Positions are in the device frame, with no MNI coordinates or labels."
)


@dataclass(frozen=True)
class HeadNotes:
    """The description of a head model and its coregistration, as the provenance file has them."""

    description: str
    n_locations: int
    coregistration: dict[str, int | float] | None


@dataclass(frozen=True)
class HeadMetadata:
    """The result of `run_head_step`."""

    notes: HeadNotes
    has_mni: bool


@dataclass(frozen=True, eq=False)
class HeadModel:
    """A subject's forward solution and anatomy.

    Attributes
    ----------
    origin : mne.Forward | Path
        The forward solution, or its file.
    subject : str | None
    user_subjects_dir : Path | None
        ``None`` for the template, whose directory may move.
    notes : HeadNotes
    cut : MeshCut | Path | None
        The cross-section of a finite-element mesh, or its file.
    """

    origin: mne.Forward | Path
    subject: str | None
    user_subjects_dir: Path | None
    notes: HeadNotes
    cut: MeshCut | Path | None = None

    @cached_property
    def forward(self) -> mne.Forward:
        """The forward solution."""
        return read_forward(self.origin) if isinstance(self.origin, Path) else self.origin

    @property
    def subjects_dir(self) -> Path | None:
        """The directory that contains ``subject``."""
        return find_subjects_dir(self.subject, self.user_subjects_dir) if self.subject else None

    @cached_property
    def anatomy(self) -> Anatomy:
        """Surfaces, MNI coordinates and labels."""
        return Anatomy(self.subject, self.subjects_dir, self.forward["mri_head_t"])

    @cached_property
    def morph(self) -> TemplateMorph:
        """The map from the locations to the template's."""
        return template_morph(self.forward, self.subject, self.subjects_dir)

    def save(self, directory: Path) -> None:
        """Write the model into ``directory``."""
        # verbose="error" hides MNE's warning that the file stores the original orientations.
        mne.write_forward_solution(directory / FORWARD_FILE, self.forward, verbose="error")
        if isinstance(self.cut, MeshCut):
            self.cut.save(directory / _CUT_FILE)
        parent = self.user_subjects_dir and str(self.user_subjects_dir)
        notes = asdict(self.notes)
        record = dict(version=_VERSION, subject=self.subject, subjects_dir=parent, notes=notes)
        (directory / _RECORD_FILE).write_text(json.dumps(record), encoding="utf-8")

    @classmethod
    def read(cls, directory: Path) -> "HeadModel":
        """Read a saved model. The forward solution is loaded on first use."""
        record = json.loads((directory / _RECORD_FILE).read_text(encoding="utf-8"))
        if record["version"] != _VERSION:
            raise ValueError(f"{directory} is from another version of sourceimg; delete it.")
        parent = record["subjects_dir"] and Path(record["subjects_dir"])
        cut = directory / _CUT_FILE if (directory / _CUT_FILE).exists() else None
        return cls(
            directory / FORWARD_FILE, record["subject"], parent, HeadNotes(**record["notes"]), cut
        )


def run_head_step(
    directory: Path, n_jobs: int, config: HeadConfig, identity: list[str], sensors: CacheEntry
) -> HeadMetadata:
    """Step: solve the forward problem. ``identity`` keys the sensor geometry and subjects_dir."""
    # Only this step has matrices large enough to gain from BLAS threads.
    with threadpool_limits(n_jobs):
        model = build_head_model(config, read_sensors(sensors).info, n_jobs)
    model.save(directory)
    return HeadMetadata(model.notes, model.anatomy.has_mni)


@lru_cache(1)
def read_head(entry: CacheEntry) -> HeadModel:
    """Return the head model of a cache entry."""
    return HeadModel.read(entry.directory)


def list_atlas_files(entry: CacheEntry[HeadMetadata]) -> list[Path]:
    """Fetch the atlas that names the sources, and list its files, which may be missing."""
    if not entry.metadata.has_mni:
        return []
    model = read_head(entry)  # its `anatomy` would load the forward solution
    anatomy = Anatomy(model.subject, model.subjects_dir, mne.Transform("mri", "head"))
    atlas = anatomy.get_parcellation(required=False)
    return [*atlas.annotation_paths, atlas.segmentation_path]


def build_head_model(head: HeadConfig, info: mne.Info, n_jobs: int | None = None) -> HeadModel:
    """Build, import or read the forward solution of the sensors in ``info``."""
    if head.is_fem:
        forward, cut = make_fem_forward(head, info, n_jobs)
        description = forward["info"]["command_line"]
    else:
        (forward, description), cut = _make_forward(head, info), None
    anatomy = Anatomy.of(forward, head.subject, head.subjects_dir, info)
    if head.forward or head.leadfield:
        if head.subject is not None:
            check_coregistration(anatomy, head.max_distance)
        description = f"{description} {anatomy.fit or ''}".rstrip()
    if FIDUCIALS_ONLY_WARNING in description:
        warnings.warn(FIDUCIALS_ONLY_WARNING, HeadModelWarning, stacklevel=2)
    coregistration = None
    if (fit := anatomy.fit) is not None:
        coregistration = {
            "n_points": len(fit.points),
            "median_distance_mm": round(1e3 * fit.median, 2),
            "scale": round(fit.scale, 4),
        }
    notes = HeadNotes(description, int(forward["nsource"]), coregistration)
    is_cached = is_template(anatomy.subject, anatomy.subjects_dir)
    user_subjects_dir = None if is_cached else anatomy.subjects_dir
    return HeadModel(forward, anatomy.subject, user_subjects_dir, notes, cut)


def _make_forward(head: HeadConfig, info: mne.Info) -> tuple[mne.Forward, str]:
    if head.forward:
        forward = read_forward(head.forward)
        check_same_sensors(forward, info)
        return forward, f"The forward solution was read from {head.forward.name}."
    options = {key: getattr(head, key) for key in ("trans", "conductivity", "max_distance")}
    options |= head.locations
    if head.leadfield:
        forward = _import_leadfields(head, info)
    elif head.model == "sphere" or _defaults_to_sphere(head, info):
        if head.model is None:
            warnings.warn(_SENSOR_SPHERE_WARNING, HeadModelWarning, stacklevel=2)
        forward = sphere_forward(info, head.subject, head.subjects_dir, **options)
    else:
        subject = head.subject or TEMPLATE_SUBJECT
        forward = bem_forward(info, subject, head.subjects_dir, ico=head.ico, **options)
    return forward, forward["info"]["command_line"]


def _defaults_to_sphere(head: HeadConfig, info: mne.Info) -> bool:
    """Return whether no anatomy is requested, and the template cannot be placed in the array."""
    requests_anatomy = head.model or head.subject or head.trans or head.labels or head.ico
    return (
        not requests_anatomy
        and head.sources in (None, "volume")
        and not isinstance(head.spacing, str)
        and lacks_head_position(info)
        and not has_digitised_points(info)
        and is_on_scalp_array(info)
    )


def _import_leadfields(head: HeadConfig, info: mne.Info) -> mne.Forward:
    from ...head.leadfield import join_forwards, read_leadfield

    parts = [
        read_leadfield(
            leadfield.file, info, trans=head.trans, **leadfield.model_dump(exclude={"file"})
        )
        for leadfield in head.leadfield
    ]
    return join_forwards(*parts) if len(parts) > 1 else parts[0]
