"""Localize a spike's rising phase with the HBM or a dipole scan."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from scipy.special import chdtri
from tqdm.auto import tqdm

from ..._utils.parallel import parallel_map
from ..._utils.warnings import ConvergenceWarning
from ...inverse.hbm.noise.lead_field_basis import N_PROBES, LeadFieldBasis
from ...inverse.methods.dipole_scan import scan_dipoles
from ...inverse.orientation import Loose, whiten_gain
from ...inverse.registry import DIPOLE_SCAN
from ...inverse.solution_space import SolutionSpace
from .propagation import PROPAGATION_WINDOW, Propagation
from .results import SpikeSource

if TYPE_CHECKING:
    from ...inverse.hbm.posterior import Posterior

# The chi-squared test level per scanned location; a head has some hundred independent locations.
SIGNIFICANCE_LEVEL = 1e-4
# The fraction of the lead field's power retained for timing and comparing spikes.
SIGNAL_SUBSPACE_POWER = 0.98
NO_SOURCE = "no source above the noise level"
UNCONVERGED = "the chains did not converge"


def compute_signal_whitener(
    forward: mne.Forward, names: list[str], whitener: np.ndarray, space: SolutionSpace
) -> np.ndarray:
    """Restrict ``whitener`` to the lead field's signal subspace, which raises a spike's SNR."""
    gain = whiten_gain(forward, names, whitener, space.basis)
    basis = LeadFieldBasis.from_gain(gain[:: -(-len(gain) // N_PROBES)], [len(whitener)])
    first = np.searchsorted(np.cumsum(basis.power), (1 - SIGNAL_SUBSPACE_POWER) * len(whitener))
    return basis.vectors[:, first:].T @ whitener


def _find_strongest_source(posterior: "Posterior") -> SpikeSource | None:
    for source in posterior.sources:
        if source.probability > 0.5:
            return SpikeSource(
                source.pos,
                source.moment.mean() * source.orientation,
                float(source.goodness.mean()),
                float(source.probability),
                source.region_volume(0.9),
            )
    return None


@dataclass(frozen=True, eq=False)
class SpikeFitter:
    """Fits rising phases with one forward model and the single-spike noise covariance.

    ``signal_whitener`` is the result of `compute_signal_whitener` for ``whitener``.
    """

    info: mne.Info
    forward: mne.Forward
    noise_cov: mne.Covariance
    whitener: np.ndarray
    signal_whitener: np.ndarray
    method: str
    loose: Loose

    def _scan_dipoles(self, topographies: np.ndarray, nave: int) -> list[SpikeSource | None]:
        evoked = mne.EvokedArray(topographies.T, self.info, nave=nave, verbose="error")
        dipoles = scan_dipoles(evoked, self.forward, self.noise_cov, loose=self.loose)
        explained = nave * np.sum((topographies @ self.whitener.T) ** 2, axis=1) * dipoles.gof / 100
        moments = dipoles.amplitude[:, None] * dipoles.ori
        threshold = chdtri(3, SIGNIFICANCE_LEVEL)
        return [
            SpikeSource(pos, moment, float(goodness)) if energy > threshold else None
            for pos, moment, goodness, energy in zip(
                dipoles.pos, moments, dipoles.gof, explained, strict=True
            )
        ]

    def _fit_posterior(
        self, data: mne.Evoked | mne.BaseEpochs, rng: np.random.Generator, **options: Any
    ) -> "Posterior":
        from ...inverse.hbm.fit import fit_hbm  # the dipole scan does not need the sampler

        return fit_hbm(data, self.forward, self.noise_cov, loose=self.loose, rng=rng, **options)

    def fit_spikes(
        self, topographies: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[SpikeSource | None, str]]:
        """Return a source and a note for each row of ``topographies``, (n_spikes, n_channels)."""
        if self.method == DIPOLE_SCAN:
            sources = self._scan_dipoles(topographies, 1)
            return [(source, "" if source else NO_SOURCE) for source in sources]
        streams = rng.spawn(len(topographies))

        def fit_spike(index: int) -> tuple[SpikeSource | None, str]:
            evoked = mne.EvokedArray(topographies[index, :, None], self.info, verbose="error")
            posterior = self._fit_posterior(evoked, streams[index], n_jobs=1)
            progress.update()
            source = _find_strongest_source(posterior)
            note = "" if source else NO_SOURCE
            return source, note if posterior.diagnostics.converged else UNCONVERGED

        progress = tqdm(total=len(streams), desc="Spikes", delay=2, leave=False, disable=None)
        with progress, warnings.catch_warnings():
            # Non-convergence is reported in each spike's note.
            warnings.filterwarnings("ignore", category=ConvergenceWarning)
            return parallel_map(fit_spike, range(len(streams)))

    def fit_average(
        self,
        epochs: mne.BaseEpochs,
        samples: np.ndarray,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[SpikeSource | None, "Posterior | None", Propagation | None]:
        """Return the average's source at ``samples`` and, by the HBM, its posterior and spread."""
        if self.method == DIPOLE_SCAN:
            topography = epochs.get_data(copy=False)[..., samples].mean(axis=(0, 2))
            return self._scan_dipoles(topography[None], len(epochs))[0], None, None
        tmin, tmax = epochs.times[samples[[0, -1]]]
        posterior = self._fit_posterior(epochs, rng, tmin=tmin, tmax=tmax, n_jobs=n_jobs)
        tmin, tmax = PROPAGATION_WINDOW
        whole = self._fit_posterior(epochs, rng, tmin=tmin, tmax=tmax, window=np.inf, n_jobs=n_jobs)
        return _find_strongest_source(posterior), posterior, Propagation.from_sources(whole.sources)
