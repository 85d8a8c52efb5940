"""Simulated dipoles and cortical patches, from a forward model other than the inversion's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import mne
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import pdist

from ..._utils.docs import fill_doc
from ...bayes.checks import check_count, check_positive
from ...head.surface import Surface
from ...inverse.orientation import compute_source_normals, is_fixed
from ...sensors.channel_names import format_names

Seed = int | np.random.Generator | None

DEFAULT_MOMENT = 100e-9
# The typical moment density of active cortex, in A·m/m²: 1 nAm/mm².
DEFAULT_DENSITY = 1e-3
_MAX_ATTEMPTS = 1000
# A patch needs nearly all of a mesh's vertices; MNE drops a few that lie too near the skull.
_MIN_VERTEX_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class TrueSource:
    """A simulated dipole, or a patch of dipoles with a common time course.

    Attributes
    ----------
    pos : array, shape (3,)
        Its position or centre, in the head frame, in metres.
    positions : array, shape (n_dipoles, 3)
    amplitudes : array, shape (n_dipoles,)
        In A·m.
    field : array, shape (n_channels,)
        Its topography on ``ch_names``.
    ch_names : list of str
    """

    pos: np.ndarray
    positions: np.ndarray
    amplitudes: np.ndarray
    field: np.ndarray
    ch_names: list[str]

    def pick_field(self, ch_names: Sequence[str]) -> np.ndarray:
        """Return the topography on some channels.

        Parameters
        ----------
        ch_names : sequence of str
            The channels, in output order.

        Returns
        -------
        field : array, shape (n_channels,)
            The sensor data of the source.
        """
        return self.field[get_channel_indices(ch_names, self.ch_names, "The source")]

    def scaled(self, factor: float) -> TrueSource:
        """Multiply the moment by a factor.

        Parameters
        ----------
        factor : float
            A negative one reverses the direction.

        Returns
        -------
        source : TrueSource
            A scaled copy.
        """
        return replace(self, amplitudes=abs(factor) * self.amplitudes, field=factor * self.field)

    def __repr__(self) -> str:
        x, y, z = 1e3 * self.pos
        return (
            f"<TrueSource | {len(self.positions)} dipole(s), head ({x:.0f}, {y:.0f}, {z:.0f}) mm, "
            f"{1e9 * self.amplitudes.sum():.3g} nAm>"
        )


def get_channel_indices(
    requested: Sequence[str], available: Sequence[str], description: str
) -> list[int]:
    """Return the index in ``available`` of each ``requested`` channel."""
    rows = {name: row for row, name in enumerate(available)}
    if missing := [name for name in requested if name not in rows]:
        raise ValueError(f"{description} lacks {len(missing)} channel(s): {format_names(missing)}.")
    return [rows[name] for name in requested]


def get_head_frame_gain(forward: mne.Forward) -> np.ndarray:
    """Return the gain along x, y and z, or the fixed gain: (n_channels, n_locations, 3 or 1)."""
    gain = forward["sol"]["data"].reshape(forward["nchan"], forward["nsource"], -1)
    if is_fixed(forward) or not forward["surf_ori"]:
        return gain
    return np.einsum("cld,lde->cle", gain, forward["source_nn"].reshape(-1, 3, 3))


def draw_directions(count: int, rng: np.random.Generator, n_axes: int = 3) -> np.ndarray:
    """Draw unit vectors uniformly on the sphere."""
    directions = rng.standard_normal((count, n_axes))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def draw_separated_indices(
    positions: np.ndarray, count: int, rng: Seed, min_distance: float = 0.0, mirrored: bool = False
) -> np.ndarray:
    """Draw indices of separated positions; if ``mirrored``, the first two are a bilateral pair."""
    check_count(2 if mirrored else 1, count=count)
    generator = np.random.default_rng(rng)
    for _ in range(_MAX_ATTEMPTS):
        indices = generator.choice(len(positions), count)
        if mirrored:
            image = positions[indices[0]] * [-1, 1, 1]
            indices[1] = np.linalg.norm(positions - image, axis=1).argmin()
        if np.all(pdist(positions[indices]) >= max(min_distance, 1e-9)):
            return indices
    raise ValueError(
        f"Could not draw {count} of {len(positions)} locations {min_distance:g} m apart; reduce "
        "count or min_distance (in metres)."
    )


@dataclass(frozen=True, eq=False, repr=False)
class SourcePool:
    """Candidate locations of simulated sources. Create it with `of`.

    Attributes
    ----------
    positions : array, shape (n_locations, 3)
    gain : array, shape (n_channels, n_locations, 3 or 1)
    ch_names : list of str
    cortex : Surface | None
        The mesh, if the orientations are its normals and nearly all its vertices are locations.
    vertices : array of int | None
        Each location's vertex in it.
    """

    positions: np.ndarray
    gain: np.ndarray
    ch_names: list[str]
    cortex: Surface | None = None
    vertices: np.ndarray | None = None

    @classmethod
    def of(
        cls, forward: mne.Forward, ch_names: Sequence[str] | None = None, *, normal: bool = False
    ) -> SourcePool:
        """Create a pool from the locations of a forward model.

        Parameters
        ----------
        forward : mne.Forward
            Must differ from the inversion's, or errors are underestimated: see `hold_out`.
        ch_names : sequence of str | None
            The channels, in output order; by default the forward model's.
        normal : bool
            Whether currents follow the source space's normals. If not, directions are random.

        Returns
        -------
        pool : SourcePool
            The locations and their gain.
        """
        forward_names = forward["sol"]["row_names"]
        names = list(forward_names if ch_names is None else ch_names)
        rows = get_channel_indices(names, forward_names, "The forward model")
        gain = get_head_frame_gain(forward)[rows]
        pool, src = cls(np.array(forward["source_rr"], float), gain, names), forward["src"]
        if normal and not is_fixed(forward):
            if np.isnan(normals := compute_source_normals(forward)).any():
                raise ValueError("normal=True requires a source space with normals, not a volume.")
            pool = pool.fix_orientations(normals)
        starts = np.cumsum([0] + [part["np"] for part in src])
        is_sparse = gain.shape[1] < _MIN_VERTEX_FRACTION * starts[-1]
        if pool.gain.shape[2] > 1 or src.kind != "surface" or is_sparse:
            return pool
        triangles, vertices = (
            np.concatenate([part[key] + start for part, start in zip(src, starts, strict=False)])
            for key in ("tris", "vertno")
        )
        cortex = Surface(np.vstack([part["rr"] for part in src]).astype(float), triangles)
        return replace(pool, cortex=cortex, vertices=vertices)

    def __repr__(self) -> str:
        return f"<SourcePool | {len(self.positions)} locations, {len(self.ch_names)} channels>"

    def fix_orientations(self, directions: np.ndarray) -> SourcePool:
        """Fix the orientation of each location.

        Parameters
        ----------
        directions : array, shape (n_locations, 3)
            Unit vectors in the head frame.

        Returns
        -------
        pool : SourcePool
            A copy with one gain column per location.
        """
        return replace(self, gain=self._compute_fields(slice(None), directions)[..., None])

    def _compute_fields(self, indices: np.ndarray | slice, directions: np.ndarray) -> np.ndarray:
        if directions.shape[1] != self.gain.shape[2]:
            raise ValueError(
                f"direction must have {self.gain.shape[2]} component(s), got {directions.shape[1]}."
            )
        return np.einsum("cld,ld->cl", self.gain[:, indices], directions)

    def _draw_directions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return draw_directions(count, rng) if self.gain.shape[2] == 3 else np.ones((count, 1))

    def dipole(
        self,
        index: int,
        direction: Sequence[float] | np.ndarray = (1,),
        moment: float = DEFAULT_MOMENT,
    ) -> TrueSource:
        """Return the dipole at one location.

        Parameters
        ----------
        index : int
            The location.
        direction : array, shape (3,)
            In the head frame. Omit it if the orientations are fixed.
        moment : float
            The amplitude of a dipole, in A·m.

        Returns
        -------
        source : TrueSource
            The dipole.
        """
        length = np.linalg.norm(direction)
        check_positive(moment=moment, **{"The direction's length": length})
        unit_vector = np.reshape(direction, (1, -1)) / length
        field = self._compute_fields(np.array([index]), unit_vector)[:, 0]
        position = self.positions[[index]]
        return TrueSource(position[0], position, np.array([moment]), moment * field, self.ch_names)

    @fill_doc
    def dipoles(
        self,
        count: int,
        rng: Seed = None,
        *,
        moment: float = DEFAULT_MOMENT,
        min_distance: float = 0.0,
        mirrored: bool = False,
    ) -> list[TrueSource]:
        """Draw dipoles at random locations.

        Parameters
        ----------
        count : int
            The number of dipoles.
        %(rng)s
        moment : float
            The amplitude of a dipole, in A·m.
        min_distance : float
            The minimum distance between them, in metres.
        mirrored : bool
            Whether to draw a bilateral pair.

        Returns
        -------
        sources : list of TrueSource
            The dipoles.
        """
        generator = np.random.default_rng(rng)
        indices = draw_separated_indices(self.positions, count, generator, min_distance, mirrored)
        pairs = zip(indices, self._draw_directions(count, generator), strict=True)
        return [self.dipole(index, direction, moment) for index, direction in pairs]

    @fill_doc
    def random_fields(self, count: int, rng: Seed = None) -> np.ndarray:
        """Draw the fields of random dipoles, as for a background.

        Parameters
        ----------
        count : int
            The number of dipoles.
        %(rng)s

        Returns
        -------
        fields : array, shape (n_channels, count)
            For moments of 1 A·m.
        """
        check_count(count=count)
        generator = np.random.default_rng(rng)
        indices = generator.choice(len(self.positions), count, replace=count > len(self.positions))
        return self._compute_fields(indices, self._draw_directions(count, generator))

    @cached_property
    def _mesh(self) -> tuple[csr_array, np.ndarray]:
        """The edge lengths as a sparse graph, and the area of each vertex."""
        assert self.cortex is not None
        points, triangles = self.cortex.points, self.cortex.triangles
        first, second = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
        lengths = np.linalg.norm(points[first] - points[second], axis=1)
        thirds = np.repeat(np.linalg.norm(self.cortex.compute_area_vectors(), axis=1) / 3, 3)
        edges = csr_array((lengths, (first, second)), (len(points),) * 2)
        return edges, np.bincount(first, thirds, len(points))

    @fill_doc
    def patch(
        self, area: float, rng: Seed = None, *, density: float = DEFAULT_DENSITY
    ) -> TrueSource:
        """Draw a geodesic disc on the cortex.

        Parameters
        ----------
        area : float
            In m².
        %(rng)s
        density : float
            The uniform moment density, in A·m/m².

        Returns
        -------
        source : TrueSource
            With one dipole per vertex.
        """
        if self.vertices is None:
            raise ValueError(
                'A patch needs a forward model on the cortex with spacing="all", and normal=True.'
            )
        check_positive(area=area, density=density)
        (edges, areas), generator = self._mesh, np.random.default_rng(rng)
        for _ in range(_MAX_ATTEMPTS if area < areas.sum() / 2 else 0):
            centre = generator.integers(len(self.vertices))
            distances = dijkstra(edges, directed=False, indices=self.vertices[centre])
            nearest = np.argsort(distances)
            disc = nearest[: max(np.count_nonzero(np.cumsum(areas[nearest]) <= area), 1)]
            if np.isfinite(distances[disc]).all():
                members = np.flatnonzero(np.isin(self.vertices, disc))
                moments = density * areas[self.vertices[members]]
                field = self.gain[:, members, 0] @ moments
                positions = self.positions[members]
                return TrueSource(self.positions[centre], positions, moments, field, self.ch_names)
        raise ValueError(f"area ({area:g} m²) exceeds that of a hemisphere; 5 cm² is 5e-4.")
