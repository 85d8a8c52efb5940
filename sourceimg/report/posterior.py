"""The reports of a posterior and of spikes, for the Python API."""

from collections.abc import Mapping
from pathlib import Path

import mne
import numpy as np

from .._utils.checks import check_type
from .._utils.docs import fill_doc
from ..analysis.spikes.description import describe_spike_methods
from ..analysis.spikes.results import SpikeSources
from ..inverse.hbm.oscillations.posterior import BandPosterior
from ..inverse.hbm.posterior import Posterior
from ..inverse.registry import DIPOLE_SCAN, POSTERIOR_FIT, POSTERIOR_MEAN
from ..inverse.solution_space import AnySourceEstimate
from ..viz.scene.head import HeadGeometry
from .data import ConditionReportData, ReportSection, SpikeReportData, SubjectReportData
from .oscillations import make_band_posterior_sections
from .subject import make_subject_report


@fill_doc
def make_report(
    posterior: Posterior,
    maps: Mapping[str, AnySourceEstimate] | None = None,
    *,
    noise_cov: mne.Covariance | None = None,
    title: str = "Sources",
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
) -> mne.Report:
    """Build a report of a posterior's sources and diagnostics, as ``sourceimg run`` does.

    Parameters
    ----------
    posterior : Posterior
        The result of `sourceimg.fit_hbm` or `sourceimg.fit_oscillations`.
    maps : dict | None
        Estimates of the same window and locations, by name, to show beside the posterior mean.
    noise_cov : mne.Covariance | None
        The single-trial noise covariance. It adds figures of the noise and the whitening.
    title : str
        The title of the page.
    %(anatomy)s

    Returns
    -------
    report : mne.Report
        It can be extended, and is written by its ``save`` method.
    """
    if not isinstance(posterior, Posterior):
        raise TypeError(
            f"posterior must be a Posterior, got {type(posterior).__name__}; pass the result of "
            "sourceimg.fit_hbm, and other estimates as maps."
        )
    space, evoked = posterior.space, posterior.evoked
    for name, stc in (maps or {}).items():
        if len(stc.data) != len(space.positions):
            raise ValueError(
                f"The map {name!r} has {len(stc.data)} locations and the posterior "
                f"{len(space.positions)}; estimate both with the same forward model."
            )
    head = HeadGeometry.from_posterior(posterior, subject, subjects_dir)
    if isinstance(posterior, BandPosterior):
        table = posterior.table(subject, subjects_dir)
        results = make_band_posterior_sections("Band power", posterior, table, head, maps)
        return make_subject_report(SubjectReportData(title, {}, head, results=results))
    condition = ConditionReportData(
        evoked,
        space.positions,
        {POSTERIOR_MEAN: posterior.cm(), **(maps or {})},
        posterior,
        posterior.table(subject, subjects_dir),
        settings={"loose": _compute_min_loose(space.basis)},
    )
    conditions = {evoked.comment or "Response": condition}
    return make_subject_report(SubjectReportData(title, conditions, head, noise_cov))


@fill_doc
def make_spike_report(
    result: SpikeSources,
    forward: mne.Forward,
    *,
    title: str = "Spikes",
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
) -> mne.Report:
    """Build a report of localised spikes, as ``sourceimg run`` does.

    Parameters
    ----------
    result : SpikeSources
        The result of `sourceimg.localize_spikes`.
    forward : mne.Forward
        Its forward solution, with which each cluster's onset and peak are mapped.
    title : str
        The title of the page.
    %(anatomy)s

    Returns
    -------
    report : mne.Report
        It can be extended, and is written by its ``save`` method.
    """
    check_type("result", result, SpikeSources, "the result of sourceimg.localize_spikes")
    head = HeadGeometry.from_forward(forward, subject, subjects_dir)
    is_scan = any(spike.source and spike.source.probability is None for spike in result.spikes)
    method = DIPOLE_SCAN if is_scan else POSTERIOR_FIT
    text = describe_spike_methods(len(result.spikes), method, None)
    notes, spikes = [ReportSection("Spikes", methods=text)], SpikeReportData(result, forward)
    return make_subject_report(SubjectReportData(title, {}, head, notes=notes, spikes=spikes))


def _compute_min_loose(basis: np.ndarray) -> float:
    """Recover the smallest ``loose``: a location's prior variances sum to ``1 + 2 * loose``."""
    return abs(round(float(np.sum(basis**2, axis=(1, 2)).min() - 1) / 2, 4))
