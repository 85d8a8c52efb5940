"""Public functions that plot and export MNE source estimates of any method."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np

from .._utils.docs import fill_doc
from ..inverse.solution_space import AnySourceEstimate
from .colors import MapStyle
from .nifti import write_nifti
from .scene.base import Scene
from .scene.factory import SceneFactory
from .scene.head import HeadGeometry


def _make_factory(
    estimates: Mapping[str, AnySourceEstimate],
    forward: mne.Forward | mne.SourceSpaces,
    subject: str | None,
    subjects_dir: str | Path | None,
    truth: np.ndarray | None,
) -> SceneFactory:
    head = HeadGeometry.from_forward(forward, subject, subjects_dir)
    factory = SceneFactory.from_estimates(estimates, head)
    if factory.currents and not isinstance(forward, mne.Forward):
        raise ValueError(
            "Vector estimates need the head frame, which a source space lacks; pass the "
            "mne.Forward, or plot stc.magnitude()."
        )
    return replace(factory, truth=truth)


@fill_doc
def plot_estimate(
    stc: AnySourceEstimate,
    forward: mne.Forward | mne.SourceSpaces,
    kind: str = "glass",
    *,
    method: str = "Estimate",
    time: float | None = None,
    threshold: float | None = None,
    truth: np.ndarray | None = None,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    show: bool = True,
    **options: Any,
) -> Scene:
    """Show a source estimate in 3D.

    Parameters
    ----------
    stc : source estimate
        Any MNE source estimate. It may be sparse.
    forward : mne.Forward | mne.SourceSpaces
        The forward model of ``stc``, or the source space that it was morphed to.
    kind : "glass" | "white" | "inflated" | "slices" | "panels"
        In the transparent brain (as cones for vectors), on the cortex, on MRI slices, or on both
        of the latter.
    method : str
        The title. The name of a registered inverse method also sets the colour bar's unit.
    %(plot_selection)s
    %(anatomy)s
    %(plot_options)s

    Returns
    -------
    scene : Scene
        It can be shown, drawn and saved.
    """
    factory = _make_factory({method: stc}, forward, subject, subjects_dir, truth)
    return factory.plot(kind, None, time, threshold, show=show, **options)


@fill_doc
def plot_methods(
    estimates: Mapping[str, AnySourceEstimate],
    forward: mne.Forward | mne.SourceSpaces,
    *,
    time: float | None = None,
    threshold: float | None = None,
    truth: np.ndarray | None = None,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    show: bool = True,
    **options: Any,
) -> Scene:
    """Show estimates side by side in the transparent brain, with linked cameras.

    Parameters
    ----------
    estimates : dict
        Source estimates with equal times, by method or condition.
    forward : mne.Forward | mne.SourceSpaces
        Their forward model, or the source space that they were morphed to.
    %(plot_selection)s
    %(anatomy)s
    %(plot_options)s

    Returns
    -------
    scene : Scene
        It can be shown, drawn and saved.
    """
    factory = _make_factory(estimates, forward, subject, subjects_dir, truth)
    return factory.plot("methods", None, time, threshold, show=show, **options)


@fill_doc
def plot_alignment(
    forward: mne.Forward,
    info: mne.Info | None = None,
    *,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    show: bool = True,
    **options: Any,
) -> Scene:
    """Show scalp, skull, brain and sensors.

    Parameters
    ----------
    %(forward)s
    info : mne.Info | None
        Adds the digitised points.
    %(anatomy)s
    show : bool
        Whether to open a window, if there is a display and this is not a notebook.
    **options
        ``views``, ``size``, ``dpi`` and ``axes``, as in `plot_estimate`.

    Returns
    -------
    scene : Scene
        It can be shown, drawn and saved.
    """
    head = HeadGeometry.from_forward(forward, subject, subjects_dir, info)
    return SceneFactory(head, np.empty(0), {}, {}).plot("alignment", show=show, **options)


@fill_doc
def save_nifti(
    stc: AnySourceEstimate,
    forward: mne.Forward | mne.SourceSpaces,
    path: str | Path,
    *,
    method: str = "Estimate",
    unit: str | None = None,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    overwrite: bool = False,
) -> None:
    """Save a volume estimate as NIfTI, aligned with the subject's MRI.

    Parameters
    ----------
    stc : source estimate
        On a volume or mixed source space.
    forward : mne.Forward | mne.SourceSpaces
        The forward model of ``stc``, or the source space that it was morphed to.
    path : path-like
        Ends in .nii or .nii.gz.
    method, unit : str
        As in `plot_estimate`. If either identifies a current, it is stored in that unit or nAm.
    %(anatomy)s
    overwrite : bool
        Whether to replace an existing file.
    """
    head = HeadGeometry.from_forward(forward, subject, subjects_dir)
    source_map = SceneFactory.from_estimates({method: stc}, head).get_map(None, MapStyle(unit=unit))
    write_nifti(source_map, head, Path(path).expanduser(), overwrite)
