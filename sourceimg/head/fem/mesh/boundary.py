"""The boundary faces of a set of elements.

Each node gets a random 64-bit key, and a face the sum of its nodes' keys. A face between two
elements occurs twice and cancels under exclusive or, so the faces need not all be sorted.
"""

import numpy as np

from ...._utils.jit import entry_point
from .elements import FACES


def _make_node_keys(n_nodes: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=n_nodes, dtype=np.uint64)


@entry_point
def _hash_unpaired_faces(elements: np.ndarray, faces: np.ndarray, keys: np.ndarray) -> np.ndarray:
    hashes = np.zeros_like(keys)
    for index in range(len(elements)):
        for face in range(len(faces)):
            key = np.uint64(0)
            for corner in range(faces.shape[1]):
                key += keys[elements[index, faces[face, corner]]]
            for corner in range(faces.shape[1]):
                hashes[elements[index, faces[face, corner]]] ^= key
    return hashes


def is_on_boundary(elements: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return whether each node lies on a face that belongs to only one of ``elements``."""
    return _hash_unpaired_faces(elements, FACES[elements.shape[1]], _make_node_keys(n_nodes)) != 0


def find_boundary_triangles(elements: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return the outward-oriented boundary faces, with quadrilaterals split in two."""
    is_outer = is_on_boundary(elements, n_nodes)[elements]
    element_faces = FACES[elements.shape[1]]
    faces = np.vstack([elements[is_outer[:, face].all(axis=1)][:, face] for face in element_faces])
    keys = _make_node_keys(n_nodes)[faces].sum(axis=1)
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    faces = faces[np.sort(first[counts == 1])]
    return faces if faces.shape[1] == 3 else np.vstack([faces[:, :3], faces[:, [0, 2, 3]]])
