"""Uniform recovery conditions: coherence and the restricted isometry property (thesis 3.5.1).

Each function takes a gain of the shape (n_rows, n_locations) or (n_rows, n_locations,
n_orientations), and normalises its columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..._utils.docs import fill_doc
from ..checks import check_count
from .blocks import compute_spectral_norms, to_blocks

_PRODUCTS_PER_CHUNK = 2**21


@dataclass(frozen=True)
class Coherence:
    """The coherence measures of a gain matrix.

    Attributes
    ----------
    mutual : float
        The largest cosine between two columns, (3.63).
    block : float
        The largest ``‖A_iᵀ A_j‖₂ / n_orientations`` of two locations, (3.82).
    sub : float
        The largest cosine between two columns of one location, (3.83).
    n_orientations : int
    """

    mutual: float
    block: float
    sub: float
    n_orientations: int

    @property
    def guaranteed(self) -> float:
        """The strict upper bound on the number of sources for which (Coh) or (BlkCoh) holds."""
        size = self.n_orientations
        margin = 1 - (size - 1) * self.sub
        return (margin / (size * self.block) + 1) / 2 if self.block else np.inf


@fill_doc
def coherence(gain: np.ndarray) -> Coherence:
    """Compute the mutual, block and sub-coherence of a gain.

    Parameters
    ----------
    %(gain)s

    Returns
    -------
    coherence : Coherence
        With the attributes ``mutual``, ``block`` and ``sub``.
    """
    blocks = to_blocks(gain, normalize=True)
    size = blocks.shape[1]
    sub = float(np.abs(np.triu(blocks @ blocks.mT, 1)).max())
    mutual, spectral = sub, 0.0
    for _, products, energies in _iter_gram_blocks(blocks):
        mutual = max(mutual, products.max(), -products.min())
        # The Frobenius norm bounds the spectral one, which is then needed for few pairs.
        candidates = products[np.arange(len(products)), energies.argmax(axis=1)]
        spectral = max(spectral, compute_spectral_norms(candidates).max())
        spectral = compute_spectral_norms(products[energies > spectral**2]).max(initial=spectral)
    return Coherence(min(float(mutual), 1), float(spectral) / size, sub, size)


@fill_doc
def rip_bounds(gain: np.ndarray, order: int) -> tuple[float, float]:
    """Bound the restricted isometry constant of ``order`` locations, (3.65) or (3.84).

    Algorithm 4.12 draws sparse vectors at random. Here each location forms a support with its most
    coherent locations, whose constant is computed exactly; the bounds coincide for two columns.

    Parameters
    ----------
    %(gain)s
    order : int
        The number of active locations.

    Returns
    -------
    lower, upper : float
        The upper bound is Gershgorin's.
    """
    blocks = to_blocks(gain, normalize=True)
    count, size, n_rows = blocks.shape
    check_count(order=order)
    if order > count:
        raise ValueError(f"order is {order}, but gain has only {count} locations.")
    lower = 0.0
    for chunk, _, energies in _iter_gram_blocks(blocks):
        energies[np.arange(len(chunk)), chunk] = np.inf
        for support in np.argpartition(energies, -order, axis=1)[:, -order:]:
            columns = blocks[support].reshape(-1, n_rows)
            lower = max(lower, np.abs(np.linalg.eigvalsh(columns @ columns.T) - 1).max())
    coherences = coherence(gain)
    upper = (size - 1) * coherences.sub + (order - 1) * size * coherences.block
    return float(lower), max(upper, float(lower))


def _iter_gram_blocks(blocks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield chunks of locations ``i``, ``A_iᵀ A_j`` (zero for ``j = i``) and its squared norm."""
    count, size, n_rows = blocks.shape
    columns = blocks.reshape(-1, n_rows)
    n_chunks = min(count, len(columns) ** 2 // _PRODUCTS_PER_CHUNK + 1)
    for chunk in np.array_split(np.arange(count), n_chunks):
        products = (blocks[chunk].reshape(-1, n_rows) @ columns.T).reshape(-1, size, count, size)
        products[np.arange(len(chunk)), :, chunk] = 0
        yield chunk, products.swapaxes(1, 2), np.einsum("iajb,iajb->ij", products, products)
