"""Head model, sensors and source locations of the studies: the thesis's (2.4.2) or the user's."""

from dataclasses import dataclass, replace
from functools import cached_property

import mne
import numpy as np
from mne.io.constants import FIFF

from ...head.anatomy.atlas import GREY_MATTER_IDS
from ...head.anatomy.coregistration import resolve_mri_to_head
from ...head.anatomy.fsaverage import TEMPLATE_SUBJECT
from ...head.anatomy.point_sampling import PointFilter, sample_farthest_points
from ...head.anatomy.source_space import SourceBounds, SourceSpaceOptions, make_source_space
from ...head.anatomy.subject import Anatomy
from ...head.anatomy.template import template_subjects_dir
from ...head.bem.forward import template_forward
from ...inverse.orientation import Loose, is_fixed
from ..simulation.epochs import make_sensor_info
from ..simulation.forward_split import hold_out
from ..simulation.sources import SourcePool, get_channel_indices
from ..source_errors import get_sensor_positions

N_SENSORS, N_LOCATIONS, N_TRUE_LOCATIONS = 63, 1336, 6000
COIL_HEIGHT = 0.03
# The cap ends at a plane above the ears that rises to the forehead: z = 5 mm + y / 4.
_RIM_HEIGHT, _RIM_SLOPE = 0.005, 0.25
SFREQ = 1000.0
HELMET_TO_HEAD = mne.transforms.translation(0, 0.005, 0.05)


def get_template_anatomy() -> Anatomy:
    """Return the template anatomy with its standard MRI-to-head transform."""
    mri_head_t = mne.transforms.Transform("mri", "head", resolve_mri_to_head(TEMPLATE_SUBJECT))
    return Anatomy(TEMPLATE_SUBJECT, template_subjects_dir(), mri_head_t)


def _get_brain_bounds() -> SourceBounds:
    inner_skull = Anatomy.template().surface("inner_skull")
    assert inner_skull is not None
    return SourceBounds.from_inner_skull(inner_skull)


def make_thesis_info() -> mne.Info:
    """Return 63 electrodes spread over the template's scalp, and a magnetometer above each.

    The magnetometers are 3 cm out and face the head's centre. Use ``trans="fsaverage"``.
    """
    anatomy = get_template_anatomy()
    scalp = anatomy.surface("scalp")
    assert scalp is not None
    cap = np.flatnonzero(scalp.points[:, 2] > _RIM_HEIGHT + _RIM_SLOPE * scalp.points[:, 1])
    vertices = cap[sample_farthest_points(scalp.points[cap], N_SENSORS)]
    electrodes, normals = scalp.points[vertices], scalp.compute_vertex_area_vectors()[vertices]
    coils = electrodes + COIL_HEIGHT * normals / np.linalg.norm(normals, axis=1, keepdims=True)
    centre = mne.transforms.apply_trans(anatomy.mri_head_t, _get_brain_bounds().centre)

    names = [f"{kind} {number + 1:03}" for kind in ("MEG", "EEG") for number in range(N_SENSORS)]
    info = mne.create_info(names, SFREQ, ["mag"] * N_SENSORS + ["eeg"] * N_SENSORS)
    info["dev_head_t"] = mne.transforms.Transform("meg", "head")
    for channel, coil in zip(info["chs"], coils, strict=False):
        axes = np.linalg.svd([coil - centre]).Vh[::-1]
        axes *= np.sign(axes[2] @ (coil - centre))
        channel.update(loc=np.r_[coil, axes.ravel()], coil_type=FIFF.FIFFV_COIL_POINT_MAGNETOMETER)
    for channel, electrode in zip(info["chs"][N_SENSORS:], electrodes, strict=True):
        channel.update(loc=np.r_[electrode, np.zeros(9)])
    return info


def make_helmet_info() -> mne.Info:
    """Return the 204 gradiometers of a Neuromag helmet around the template's head."""
    helmet = make_sensor_info(mne.channels.read_meg_canonical_info("neuromag"), SFREQ)
    helmet["dev_head_t"] = mne.transforms.Transform("meg", "head", HELMET_TO_HEAD)
    return mne.pick_info(helmet, mne.pick_types(helmet, meg="grad"))


def make_grey_matter_grid(count: int = N_LOCATIONS) -> mne.SourceSpaces:
    """Return a lattice of about ``count`` locations in the template's grey matter."""
    options = SourceSpaceOptions("grey", n_locations=count)
    return make_source_space(Anatomy.template(), _get_brain_bounds(), options)


def draw_off_grid_sources(count: int = N_TRUE_LOCATIONS) -> mne.SourceSpaces:
    """Return locations drawn uniformly in the template's grey matter, with a fixed seed."""
    anatomy = Anatomy.template()
    return draw_source_space(
        lambda points: np.isin(anatomy.get_tissue_ids(points), GREY_MATTER_IDS), count
    )


def draw_source_space(mask: PointFilter, count: int = N_TRUE_LOCATIONS) -> mne.SourceSpaces:
    """Return locations drawn uniformly from the allowed part of the template's brain."""
    brain, rng = _get_brain_bounds(), np.random.default_rng(0)
    points = np.empty((0, 3))
    while len(points) < count:
        candidates = brain.centre + brain.radius * rng.uniform(-1, 1, (4 * count, 3))
        candidates = candidates[mask(candidates)]
        points = np.vstack([points, candidates[brain.contains(candidates)]])
    normals = np.tile([0.0, 0.0, 1.0], (count, 1))
    return mne.setup_volume_source_space(pos={"rr": points[:count], "nn": normals}, verbose="error")


def make_template_forwards(info: mne.Info | None = None) -> tuple[mne.Forward, mne.Forward]:
    """Return the template's forward models for inversion and for simulation."""
    info = make_thesis_info() if info is None else info
    return (
        template_forward(info, trans=TEMPLATE_SUBJECT, sources=make_grey_matter_grid()),
        template_forward(info, trans=TEMPLATE_SUBJECT, sources=draw_off_grid_sources()),
    )


def split_forward(forward: mne.Forward) -> tuple[mne.Forward, mne.Forward]:
    """Select 1,336 locations, or at most half, for inversion, and the rest for simulation."""
    return hold_out(forward, min(N_LOCATIONS, forward["nsource"] // 2))


@dataclass(frozen=True, eq=False)
class StudySetup:
    """The forward models and channels that all cases of a study have in common."""

    forward: mne.Forward  # for inversion
    pool: SourcePool  # the candidate locations of simulated sources
    info: mne.Info  # the good channels that both have, in the order of the pool's rows

    @classmethod
    def from_forwards(cls, forward: mne.Forward, truth: mne.Forward | None = None) -> StudySetup:
        """Create a setup. Without ``truth``, ``forward`` is split by `split_forward`."""
        if truth is None:
            forward, truth = split_forward(forward)
        info = make_sensor_info(forward["info"], SFREQ)
        bads = [*forward["info"]["bads"], *truth["info"]["bads"]]
        info = mne.pick_info(info, mne.pick_types(info, True, True, ref_meg=False, exclude=bads))
        return cls(forward, SourcePool.of(truth, info.ch_names, normal=is_fixed(forward)), info)

    @property
    def loose(self) -> Loose:
        """1 (free, like the simulated dipoles), or 0 if the forward model is fixed."""
        return 0 if is_fixed(self.forward) else 1

    @cached_property
    def modalities(self) -> dict[str, list[str]]:
        """The channel names of each available modality: EEG, MEG and EMEG."""
        names, is_eeg = np.array(self.info.ch_names), np.equal(self.info.get_channel_types(), "eeg")
        single = {"EEG": names[is_eeg].tolist(), "MEG": names[~is_eeg].tolist()}
        if all(single.values()):
            return single | {"EMEG": names.tolist()}
        return {modality: channels for modality, channels in single.items() if channels}

    def pick(self, names: list[str]) -> StudySetup:
        """Return the setup restricted to the channels ``names``."""
        rows = get_channel_indices(names, self.info.ch_names, "The set-up")
        pool = replace(self.pool, gain=self.pool.gain[rows], ch_names=names)
        return StudySetup(self.forward, pool, mne.pick_info(self.info, rows))

    @cached_property
    def meg_only(self) -> StudySetup:
        """The setup restricted to MEG, or to EEG if it has no MEG."""
        return self.pick(self.modalities.get("MEG") or self.modalities["EEG"])

    @cached_property
    def depth_reference(self) -> np.ndarray:
        """The points that define depth: the scalp above the lowest sensor, or the sensors."""
        sensors, scalp = get_sensor_positions(self.info), Anatomy.of(self.forward).surface("scalp")
        return sensors if scalp is None else scalp.points[scalp.points[:, 2] > sensors[:, 2].min()]
