"""The matrix of a linear inverse method, stored in factors."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import mne
import numpy as np

from ..._utils.parallel import fill_in_chunks, multiply_blocks
from ..solution_space import SolutionSpace
from ..whitened_forward import WhitenedForward


@dataclass(frozen=True, eq=False, repr=False)
class FactoredKernel:
    """A linear map from arrays of sensor data to source vectors.

    The kernel ``axesᵀ · blocks · F_1 ⋯ F_n`` is stored in factors, because forming it costs more
    than applying it to a short window.

    Attributes
    ----------
    info : mne.Info
        The channels, in the order of the kernel's columns.
    projector : array, shape (n_channels, n_channels)
        The SSP projectors and the average reference, which the kernel includes.
    space : SolutionSpace
    axes : array, shape (n_locations, n_orientations, 3)
        The head-frame vector of each row of ``blocks``.
    blocks : array, shape (n_locations, n_orientations, n_columns)
    factors : tuple of array
        The matrices ``F``.
    vertex_normals : array, shape (n_locations, 3) | None
        The normals that determine the signs within a label, if not those of ``space``.
    """

    info: mne.Info
    projector: np.ndarray
    space: SolutionSpace
    axes: np.ndarray
    blocks: np.ndarray
    factors: tuple[np.ndarray, ...]
    vertex_normals: np.ndarray | None = None

    @classmethod
    def from_whitened(
        cls, forward: WhitenedForward, blocks: np.ndarray, *factors: np.ndarray
    ) -> Self:
        """Build an operator from a kernel for whitened data.

        Parameters
        ----------
        forward : WhitenedForward
            The whitened forward model.
        blocks, *factors : array
            The kernel ``blocks · F_1 ⋯ F_n``, which maps whitened data to the unknowns.

        Returns
        -------
        operator : InverseOperator
            With the whitener as its last factor.
        """
        whitener, space = forward.whitener, forward.space
        factors += (whitener.matrix,)
        return cls(forward.info, whitener.projector, space, space.basis, blocks, factors)

    def scale_locations(self, weights: np.ndarray) -> Self:
        """Multiply each location's estimate by a weight.

        Parameters
        ----------
        weights : array, shape (n_locations,)
            The weights.

        Returns
        -------
        operator : InverseOperator
            A scaled copy.
        """
        return replace(self, axes=self.axes * weights[:, None, None])

    def _apply_factors(self, data: np.ndarray) -> np.ndarray:
        return reduce(lambda product, factor: factor @ product, reversed(self.factors), data)

    def compute_vectors(self, data: np.ndarray) -> np.ndarray:
        """Map an array of sensor data to source vectors.

        Parameters
        ----------
        data : array, shape (n_channels, n_times)
            On the channels of ``info``.

        Returns
        -------
        vectors : array, shape (n_locations, 3, n_times)
            In the head frame.
        """
        return self.axes.mT @ multiply_blocks(self.blocks, self._apply_factors(data))

    def compute_power(self, covariance: np.ndarray, pick_ori: str | None = None) -> np.ndarray:
        """Map a sensor covariance to each location's power.

        Parameters
        ----------
        covariance : array, shape (n_channels, n_channels)
            On the channels of ``info``.
        pick_ori : None | "normal"
            ``None`` sums the power over orientations.

        Returns
        -------
        power : array, shape (n_locations,)
            In the square of the estimate's unit.
        """
        if pick_ori == "vector":
            raise ValueError("pick_ori must be None or 'normal' for power, got 'vector'.")
        self.space.check_pick_ori(pick_ori)
        axes = self.axes @ self.space.normals[..., None] if pick_ori else self.axes
        inner = self._apply_factors(self._apply_factors(covariance).T)

        def compute_chunk(chunk: slice) -> np.ndarray:
            blocks = self.blocks[chunk]
            products = np.tensordot(blocks, inner, 1) @ blocks.mT
            return np.sum(products * (axes[chunk] @ axes[chunk].mT), axis=(1, 2))

        return fill_in_chunks(np.empty(len(axes)), compute_chunk).clip(0)
