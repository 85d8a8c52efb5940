"""Forward solutions in the BEM of a subject or of the template."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.bem import ConductorModel
from mne.transforms import Transform

from ..anatomy.coregistration import Trans, coregister
from ..anatomy.fsaverage import TEMPLATE_SUBJECT
from ..anatomy.source_space import SourceBounds, SourceSpaceOptions, make_source_space
from ..anatomy.subject import Anatomy
from ..anatomy.template import is_template
from ..forward import compute_forward, format_numbers, pick_positioned_channels
from .fields import BemFields
from .model import (
    BEM_CONDUCTIVITY,
    Conductivity,
    check_conductivity,
    convert_bem_surfaces,
    make_bem,
)


def bem_forward(
    info: mne.Info,
    subject: str,
    subjects_dir: str | Path | None = None,
    *,
    trans: Trans = None,
    conductivity: Conductivity | None = None,
    ico: int | None = None,
    max_distance: float | None = None,
    **locations: Any,
) -> mne.Forward:
    """Compute a forward solution in a boundary-element model of a FreeSurfer subject.

    Parameters
    ----------
    info : mne.Info
        The sensors. EEG channels need positions.
    subject : str
        Its ``bem`` directory has ``inner_skull.surf`` and, for three layers, ``outer_skull.surf``
        and ``outer_skin.surf``.
    subjects_dir : path-like | None
        The directory that contains the subject; ``SUBJECTS_DIR`` by default.
    trans : path-like | mne.transforms.Transform | None
        Between the head and MRI frames. ``None`` fits it to the digitised points.
    conductivity : float | sequence of float | None
        Of the brain alone, for one layer, or of brain, skull and scalp, in S/m. By default
        ``(0.3, 0.006, 0.3)``, or one layer if there is no EEG.
    ico : int | None
        Each surface gets ``20 * 4**ico`` triangles: 4 by default, and 3 on the template.
    max_distance : float | None
        The maximum median distance of the digitised points from the scalp, in metres.
    **locations
        ``sources`` (``"cortex"``, ``"volume"``, ``"grey"``, ``"mixed"``, or source spaces),
        ``spacing`` (metres, or such as ``"oct6"``) or ``n_locations``, and ``labels`` with their
        ``atlas``. A number for ``spacing`` without ``sources`` means a volume grid.

    Returns
    -------
    forward : mne.Forward
        With free orientations. ``forward["info"]["command_line"]`` describes it and its fit.

    Examples
    --------
    >>> forward = sourceimg.bem_forward(raw.info, "sample", subjects_dir, trans="sample-trans.fif")
    """
    info, options = pick_positioned_channels(info), SourceSpaceOptions(**locations)
    if conductivity is None:
        conductivity = BEM_CONDUCTIVITY[: 3 if "eeg" in info.get_channel_types() else 1]
    sigmas = check_conductivity(conductivity)
    anatomy = coregister(info, subject, subjects_dir, trans=trans, max_distance=max_distance)
    ico = anatomy.default_ico if ico is None else ico
    is_hashable = not (options.is_precomputed or options.labels)
    is_cacheable = is_hashable and is_template(subject, anatomy.subjects_dir)
    build = _make_cached_bem_and_sources if is_cacheable else _make_bem_and_sources
    bem, src = build(subject, anatomy.folder.parent, sigmas, ico, options)
    anatomy_name = "the fsaverage template" if anatomy.is_template else "the subject's anatomy"
    model = (
        f"a {'one' if len(sigmas) == 1 else 'three'}-layer boundary-element model of "
        f"{anatomy_name} ({bem['surfs'][0]['ntri']:,} triangles per surface; "
        f"conductivity {format_numbers(sigmas)} S/m, from the brain outwards)"
    )
    compute_gain = partial(compute_bem_gain, info, anatomy.mri_head_t, bem)
    return compute_forward(info, anatomy, src, compute_gain, model, trans)


def compute_bem_gain(
    info: mne.Info, mri_head_t: Transform, bem: ConductorModel, positions: np.ndarray
) -> np.ndarray:
    """Return the gain at head-frame ``positions``, shape (n_channels, n_positions, 3).

    ``mri_head_t`` may include a scale factor, since the BEM solution depends only on solid angles.
    """
    layers, sigmas = convert_bem_surfaces(bem["surfs"]), bem["sigma"]
    fields = BemFields(info, [layer.apply_transform(mri_head_t["trans"]) for layer in layers])
    transfer = fields.compute_readout(sigmas) @ bem["solution"]
    transfer *= fields.compute_source_weights(sigmas)
    # Single precision is twice as fast, and is the precision of the solution and of FIF files.
    return fields.compute_gain(positions, transfer.astype(np.float32))


def _make_bem_and_sources(
    subject: str,
    subjects_dir: Path,
    sigmas: tuple[float, ...],
    ico: int,
    options: SourceSpaceOptions,
) -> tuple[ConductorModel, mne.SourceSpaces]:
    """Return the BEM solution and the source space, which are independent of the recording."""
    bem = make_bem(subject, subjects_dir, conductivity=sigmas, ico=ico)
    anatomy = Anatomy(subject, subjects_dir, Transform("mri", "head"))
    bounds = SourceBounds.from_inner_skull(convert_bem_surfaces(bem["surfs"])[-1])
    return bem, make_source_space(anatomy, bounds, options)


# Only for the template, which a study's subjects share and whose files never change.
_make_cached_bem_and_sources = lru_cache(maxsize=1)(_make_bem_and_sources)


def template_forward(
    info: mne.Info,
    *,
    trans: Trans = None,
    conductivity: Conductivity | None = None,
    ico: int = 3,
    max_distance: float | None = None,
    **locations: Any,
) -> mne.Forward:
    """Compute a forward solution on the template head, for subjects without an MRI.

    The template is moved and scaled to fit the fiducials, electrodes and head shape in ``info``.
    If there are none, the sensors are assumed to be in fsaverage's head frame. Its cortical
    normals are not the subject's, so estimates on it use free orientations by default.

    Parameters
    ----------
    info, trans, conductivity, ico, max_distance, **locations
        As in `sourceimg.bem_forward`. By default there are about 5,000 locations on the cortex.

    Returns
    -------
    forward : mne.Forward
        Its subject is ``"fsaverage"`` in `sourceimg.template_subjects_dir`. Its head-to-MRI
        transform includes the scaling, so MNI coordinates, labels and morphs need no correction.

    Examples
    --------
    >>> forward = sourceimg.template_forward(raw.info)
    >>> volume_forward = sourceimg.template_forward(raw.info, spacing=0.007)
    """
    locations |= {"conductivity": conductivity, "ico": ico, "max_distance": max_distance}
    return bem_forward(info, TEMPLATE_SUBJECT, trans=trans, **locations)
