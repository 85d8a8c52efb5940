"""A FreeSurfer subject or the template, positioned in the head frame."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import mne
import numpy as np
from mne.transforms import Transform, apply_trans

from ..._utils.checks import check_type
from ..._utils.docs import fill_doc
from ..._utils.spelling import find_closest_match
from ..provenance import IMPORTED, IMPORTED_MNI
from ..surface import Surface, read_surface
from .atlas import HEMISPHERES, Atlas, get_structure_names, open_atlas
from .fit_quality import CoregistrationFit, measure_fit
from .fsaverage import TEMPLATE_SUBJECT
from .layers import BEM_LAYERS, get_layer_path
from .template import is_template, template_subjects_dir, try_fetch_atlas


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy:
    """The surfaces, MRI and atlases of a subject. Files are read on demand.

    Attributes
    ----------
    subject : str | None
    subjects_dir : Path | None
        Both are ``None`` without an anatomy, as for a sphere model.
    mri_head_t : mne.transforms.Transform
        From FreeSurfer's surface coordinates to the head frame. The template's includes its
        scaling.
    fit : CoregistrationFit | None
        The distances from the digitised points to the scalp.
    """

    subject: str | None
    subjects_dir: Path | None
    mri_head_t: Transform
    fit: CoregistrationFit | None = None

    @classmethod
    @fill_doc
    def of(
        cls,
        forward: mne.Forward,
        subject: str | None = None,
        subjects_dir: str | Path | None = None,
        info: mne.Info | None = None,
    ) -> Anatomy:
        """Return the anatomy of a forward solution.

        Parameters
        ----------
        %(forward)s
        %(anatomy)s
        info : mne.Info | None
            If given, ``fit`` is computed from its digitised points.

        Returns
        -------
        anatomy : Anatomy
            Its ``subject`` is ``None`` if no anatomy is known.
        """
        check_type("forward", forward, mne.Forward, "the result of mne.read_forward_solution")
        subject_id = forward["src"][0].get("subject_his_id")
        anatomy = cls.from_subject_id(subject_id, forward["mri_head_t"], subject, subjects_dir)
        return anatomy if info is None else anatomy.with_fit(info)

    @classmethod
    @fill_doc
    def from_subject_id(
        cls,
        subject_id: str | None,
        mri_head_t: Transform,
        subject: str | None = None,
        subjects_dir: str | Path | None = None,
    ) -> Anatomy:
        """Return the anatomy of a source space; see `of`.

        Parameters
        ----------
        subject_id : str | None
            The source space's ``subject_his_id``.
        mri_head_t : mne.transforms.Transform
            From the MRI frame to the head frame.
        %(anatomy)s

        Returns
        -------
        anatomy : Anatomy
            Its ``subject`` is ``None`` if no anatomy is known.
        """
        imported_subjects = {IMPORTED_MNI: TEMPLATE_SUBJECT, IMPORTED: None}
        src_subject = imported_subjects.get(str(subject_id), subject_id)
        if subject and src_subject and subject != src_subject:
            raise ValueError(
                f"The forward solution is of subject {src_subject!r}, not {subject!r}."
            )
        if subject is None and (
            src_subject is None or (subjects_dir is None and src_subject != TEMPLATE_SUBJECT)
        ):
            return cls(None, None, mri_head_t)
        if src_subject is None and np.allclose(mri_head_t["trans"], np.eye(4)):
            raise ValueError(
                f"The forward solution has no MRI-to-head transform for subject {subject!r}; make "
                "it with trans, or leave subject out."
            )
        name = str(subject or src_subject)
        return cls(name, find_subjects_dir(name, subjects_dir), mri_head_t)

    @classmethod
    def template(cls) -> Anatomy:
        """Return the template.

        Returns
        -------
        anatomy : Anatomy
            Its head frame is MNI space.
        """
        return cls(TEMPLATE_SUBJECT, template_subjects_dir(), Transform("mri", "head"))

    def __repr__(self) -> str:
        return f"<Anatomy | {self.subject or 'none'}{f' | {self.fit}' if self.fit else ''}>"

    def with_fit(self, info: mne.Info) -> Anatomy:
        """Measure the distances from the digitised points to the scalp.

        Parameters
        ----------
        info : mne.Info
            The measurement info with the points.

        Returns
        -------
        anatomy : Anatomy
            A copy with ``fit``, or this anatomy if it has no scalp surface.
        """
        scalp = self.surface("scalp")
        if scalp is None:
            return self
        return replace(self, fit=measure_fit(info, scalp, self.mri_head_t, self.is_template))

    @property
    def is_template(self) -> bool:
        """Whether the subject is fsaverage, so that cortical normals are not individual."""
        return self.subject == TEMPLATE_SUBJECT

    @property
    def default_ico(self) -> int:
        """The default BEM subdivision; 3 on the template, where anatomical error dominates."""
        return 3 if self.is_template else 4

    @property
    def folder(self) -> Path:
        """The FreeSurfer subject directory."""
        if self.subject is None or self.subjects_dir is None:
            raise ValueError('This needs anatomy; give a subject, or "fsaverage" for the template.')
        return self.subjects_dir / self.subject

    def _find_file(self, *names: str | Path) -> Path | None:
        paths = (self.folder / name for name in names if self.subjects_dir is not None)
        return next((path for path in paths if path.is_file()), None)

    @property
    def mri(self) -> Path | None:
        """The path of the T1 image, if it exists."""
        return self._find_file("mri/T1.mgz", "mri/orig.mgz")

    def surface(self, name: str, hemi: str | None = None) -> Surface | None:
        """Read a surface into the head frame.

        Parameters
        ----------
        name : str
            ``"scalp"``, ``"outer_skull"``, ``"inner_skull"``, or a cortical surface such as
            ``"white"``.
        hemi : "lh" | "rh" | None
            ``None`` joins the hemispheres, left first.

        Returns
        -------
        surface : Surface | None
            With ``points`` in metres and ``triangles``; ``None`` if the anatomy lacks it.
        """
        if name == "scalp":
            paths = [self._find_file(*list_scalp_paths(Path(), str(self.subject)))]
        elif name.endswith("skull"):
            paths = [self._find_file(get_layer_path(Path(), name))]
        else:
            paths = [self._find_file(f"surf/{h}.{name}") for h in HEMISPHERES if hemi in (h, None)]
        parts = [read_surface(path) for path in paths if path is not None]
        if len(parts) < len(paths):
            return None
        offsets = np.cumsum([0] + [len(part.points) for part in parts])
        triangles = [part.triangles + offset for part, offset in zip(parts, offsets, strict=False)]
        joined = Surface(np.vstack([part.points for part in parts]), np.vstack(triangles))
        return joined.apply_transform(self.mri_head_t["trans"])

    @fill_doc
    def to_mri(self, points: np.ndarray) -> np.ndarray:
        """Convert head-frame positions to FreeSurfer surface RAS.

        Parameters
        ----------
        %(points)s

        Returns
        -------
        mri : array, shape (n_points, 3)
            In metres.
        """
        return apply_trans(np.linalg.inv(self.mri_head_t["trans"]), np.reshape(points, (-1, 3)))

    @property
    def has_mni(self) -> bool:
        """Whether a transform to MNI coordinates is available."""
        has_talairach = self.mri and self._find_file("mri/transforms/talairach.xfm")
        return self.is_template or bool(has_talairach)

    @cached_property
    def mri_to_mni(self) -> np.ndarray:
        """The affine map from surface coordinates to MNI coordinates, both in metres."""
        if not self.has_mni:
            raise ValueError(
                "This head model has no MNI coordinates; give a subject that has mri/T1.mgz and "
                'mri/transforms/talairach.xfm, or subject "fsaverage" for the template.'
            )
        if self.is_template:
            return np.eye(4)
        return mne.read_talxfm(self.subject, self.subjects_dir, verbose="error")["trans"]

    @fill_doc
    def to_mni(self, points: np.ndarray) -> np.ndarray | None:
        """Convert head-frame positions to MNI coordinates.

        Parameters
        ----------
        %(points)s

        Returns
        -------
        mni : array, shape (n_points, 3) | None
            In mm; ``None`` if the anatomy has no MNI transform.
        """
        return 1e3 * apply_trans(self.mri_to_mni, self.to_mri(points)) if self.has_mni else None

    def get_tissue_ids(self, points: np.ndarray) -> np.ndarray:
        """Look up positions in FreeSurfer's ``aseg`` segmentation.

        Parameters
        ----------
        points : array, shape (n_points, 3)
            Positions in the MRI frame, in metres.

        Returns
        -------
        tissue_ids : array of int, shape (n_points,)
            The label ID at each point.
        """
        if is_template(self.subject, self.subjects_dir):
            template_subjects_dir(atlas=True)
        return open_atlas(self.folder, "aparc").get_tissue_ids(points)

    @fill_doc
    def get_parcellation(self, atlas: str = "aparc", *, required: bool = True) -> Atlas:
        """Return the subject's parcellation, or else the template's if MNI is available.

        Parameters
        ----------
        %(atlas)s
        required : bool
            Whether a missing parcellation raises an error. If not, the result may have no parcels.

        Returns
        -------
        parcellation : Atlas
            The template's is downloaded on first use.
        """
        parcellation = subject_atlas = open_atlas(self.folder, atlas)
        if self.has_mni and not subject_atlas.has_parcels:
            subjects_dir = template_subjects_dir(atlas=True) if required else try_fetch_atlas()
            parcellation = open_atlas(subjects_dir / TEMPLATE_SUBJECT, atlas)
        if required and not parcellation.has_parcels:
            raise FileNotFoundError(
                f"The parcellation {subject_atlas.annotation_paths[0]} does not exist; run "
                "FreeSurfer's recon-all, or name another atlas."
            )
        return parcellation

    @fill_doc
    def get_region_names(
        self, points: np.ndarray, atlas: str, *, on_cortex: bool = False, strict: bool = True
    ) -> np.ndarray:
        """Name positions by their structure, or else by the nearest parcel.

        Parameters
        ----------
        points : array, shape (n_points, 3)
            Positions in the MRI frame, in metres.
        %(atlas)s
        on_cortex : bool
            Whether the points belong to a surface source space, and so to no subcortical structure.
        strict : bool
            If ``False``, the atlas may be missing, and its unlabelled area is named too.

        Returns
        -------
        names : array of str, shape (n_points,)
            ``""`` where no region is near.
        """
        subject_atlas = open_atlas(self.folder, atlas)
        parcellation = self.get_parcellation(atlas, required=strict)
        is_native = parcellation.subject_directory == self.folder
        atlas_points = points if is_native else apply_trans(self.mri_to_mni, points)
        names = parcellation.find_nearest_parcels(atlas_points)
        if not strict and parcellation.has_parcels and (is_empty := names == "").any():
            names[is_empty] = parcellation.name_unlabelled_points(atlas_points[is_empty], on_cortex)
        for candidate, positions in ((subject_atlas, points), (parcellation, atlas_points)):
            if candidate.segmentation_path.is_file() and not on_cortex:
                tissue_ids = candidate.get_tissue_ids(positions)
                for tissue_id, name in get_structure_names().items():
                    names[tissue_ids == tissue_id] = name
                break
        return names

    @fill_doc
    def label_at(
        self, points: np.ndarray, atlas: str = "aparc", *, on_cortex: bool = False
    ) -> list[str]:
        """Name head-frame positions, such as ``"superiortemporal-lh"`` or ``"Left-Thalamus"``.

        Parameters
        ----------
        %(points)s
        %(atlas)s
        on_cortex : bool
            Whether the points belong to a surface source space, and so to no subcortical structure.

        Returns
        -------
        names : list of str
            ``""`` if no region is near or no atlas is available. With ``on_cortex``, each is a
            parcel or ``"medial wall"``.
        """
        points = self.to_mri(points)
        if self.subjects_dir is None:
            return [""] * len(points)
        return self.get_region_names(points, atlas, on_cortex=on_cortex, strict=False).tolist()

    @fill_doc
    def regions(
        self, src: mne.SourceSpaces | mne.Forward, atlas: str = "aparc"
    ) -> dict[str, np.ndarray]:
        """Assign the locations of a source space to the regions of an atlas.

        Parameters
        ----------
        src : mne.SourceSpaces | mne.Forward
            Any kind of source space, or a forward solution.
        %(atlas)s

        Returns
        -------
        regions : dict of array
            The indices of each region's locations, by name.
        """
        names = []
        for part in src["src"] if isinstance(src, mne.Forward) else src:
            points = part["rr"][part["vertno"]]
            if part["coord_frame"] == mne.io.constants.FIFF.FIFFV_COORD_HEAD:
                points = self.to_mri(points)
            names.append(self.get_region_names(points, atlas, on_cortex=part["type"] == "surf"))
        joined = np.concatenate(names)
        region_names = sorted(set(joined) - {""})
        return {name: np.flatnonzero(joined == name) for name in region_names}


def list_scalp_paths(subject_directory: Path, subject: str) -> list[Path]:
    """List the candidate paths of the scalp surface, in order of preference."""
    heads = [subject_directory / "bem" / f"{subject}-{name}.fif" for name in ("head", "head-dense")]
    return [heads[0], get_layer_path(subject_directory, "outer_skin"), heads[1]]


def list_subject_paths(subject_directory: Path, atlas: str) -> list[Path]:
    """List every path that a head model may read, whether or not it exists."""
    cortex = [f"surf/{h}.{name}" for h in HEMISPHERES for name in ("white", "sphere", "sphere.reg")]
    names = (*cortex, "mri/T1.mgz", "mri/orig.mgz", "mri/transforms/talairach.xfm")
    labels = Atlas(subject_directory, atlas)
    return [
        *(subject_directory / name for name in names),
        *(get_layer_path(subject_directory, layer) for layer in BEM_LAYERS),
        *list_scalp_paths(subject_directory, subject_directory.name),
        *sorted(subject_directory.glob("bem/*fiducials*.fif")),
        *labels.annotation_paths,
        labels.segmentation_path,
    ]


def find_subjects_dir(subject: str, subjects_dir: str | Path | None) -> Path:
    """Return the parent of ``subject``: ``subjects_dir``, the template's or ``SUBJECTS_DIR``."""
    check_type("subject", subject, str, "the name of a FreeSurfer subject")
    if subjects_dir is None and subject == TEMPLATE_SUBJECT:
        return template_subjects_dir()
    if not (subjects_dir := subjects_dir or mne.get_config("SUBJECTS_DIR")):
        raise ValueError(f"Give subjects_dir, the directory that contains the subject {subject!r}.")
    parent = Path(subjects_dir).expanduser().absolute()
    if not (parent / subject).is_dir():
        others = [path.name for path in parent.glob("*") if path.is_dir()]
        match = others and find_closest_match(subject, others)
        remedy = f"did you mean {match!r}?" if others else "check subjects_dir."
        raise FileNotFoundError(f"There is no subject {subject!r} in {parent}; {remedy}")
    return parent
