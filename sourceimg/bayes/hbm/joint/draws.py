"""The draws of the joint sampler."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

NO_ATOM = -1


@dataclass(frozen=True, eq=False)
class JointDraws:
    """Draws along the first axis. Atoms lie along the second, padded with `NO_ATOM`.

    ``extent`` is relative to the prior's median. ``position_std`` is a rough posterior standard
    deviation, for proposals.
    """

    atom: np.ndarray
    position: np.ndarray
    log_variance: np.ndarray
    extent: np.ndarray
    position_std: np.ndarray
    log_scales: np.ndarray

    @classmethod
    def allocate(cls, n_draws: int, n_atoms: int, n_scales: int) -> JointDraws:
        """Return draws without atoms."""
        shape = n_draws, n_atoms
        values = np.zeros((*shape, 3)), *np.zeros((3, *shape)), np.zeros((n_draws, n_scales))
        return cls(np.full(shape, NO_ATOM), *values)

    @classmethod
    def concatenate(cls, parts: Sequence[JointDraws]) -> JointDraws:
        """Join several runs."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.atom)

    def select_draws(self, indices: np.ndarray) -> JointDraws:
        """Return some of the draws."""
        return JointDraws(*(getattr(self, field.name)[indices] for field in fields(self)))
