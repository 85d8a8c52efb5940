"""Speed up SESAME without changing its results, so that it can run on many cases.

Its likelihood is computed on the dipoles' columns instead of on all channels, and constant arrays
are not copied. The model, the moves and the random numbers are untouched. `solvers.py speed` times
SESAME without this, and checks that both find the same dipoles.
"""

import math
from functools import cache
from unittest.mock import patch

import numpy as np
from sesameeg.dipoles import Dipole
from sesameeg.particles import Particle


def patch_sesame(gain: np.ndarray, data: np.ndarray):
    """Return a context in which SESAME is quick on this problem, under its uniform prior."""
    blocks, energy = gain.T.reshape(-1, 3, len(gain)).copy(), np.sum(data**2)
    edges = np.cumsum(np.ones(len(blocks)) / len(blocks))

    @cache
    def compute_spectrum(locations: tuple[int, ...]) -> list[list[float]]:
        rows = blocks[list(locations)].reshape(-1, len(gain))
        powers, axes = np.linalg.eigh(rows @ rows.T)
        return np.column_stack([powers, np.sum((axes.T @ (rows @ data)) ** 2, axis=1)]).tolist()

    def compute_likelihood(self, r_data, lead_field, noise_std):
        ratio, weight = (self.dip_mom_std / noise_std) ** 2, data.shape[1] * noise_std**2
        self.loglikelihood_unit = -energy + sum(
            ratio * signal / (1 + ratio * power) - weight * math.log1p(ratio * power)
            for power, signal in compute_spectrum(tuple(sorted(item.loc for item in self.dipoles)))
        )

    def compute_prior(self, lam):
        poisson = math.exp(-lam) * lam**self.n_dips / math.factorial(self.n_dips)
        self.prior = poisson * len(blocks) ** -self.n_dips / self.dip_mom_std

    def copy_particle(self, memo):
        particle = object.__new__(Particle)
        vars(particle).update(vars(self), dipoles=np.empty(self.n_dips, object))
        for index, dipole in enumerate(self.dipoles):
            particle.dipoles[index] = Dipole(dipole.loc)
        return particle

    return patch.multiple(
        Particle,
        create=True,
        compute_loglikelihood_unit=compute_likelihood,
        compute_prior=compute_prior,
        sample_prior_locs=lambda _, num_dip: edges.searchsorted(np.random.rand(num_dip), "right"),  # noqa: NPY002
        _check_sigma=lambda *_: True,
        __deepcopy__=copy_particle,
    )
