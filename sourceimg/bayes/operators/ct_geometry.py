"""Parallel-beam and fan-beam CT geometry (thesis 2.3.2)."""

from dataclasses import dataclass

import numpy as np

from ..._utils.docs import fill_doc
from ..checks import check_count, check_positive, to_real_array


@dataclass(frozen=True, eq=False)
class CTGeometry:
    """A parallel beam, or a fan beam if the two distances are given. Lengths share one unit.

    At angle ``t`` the flat detector runs along ``(cos t, sin t)`` and the source lies towards
    ``(sin t, -cos t)``. Images are centred on the axis of rotation, with x to the right and row 0
    on top. Sinograms have one row for each angle.

    Parameters
    ----------
    angles : array, shape (n_angles,)
        In radians.
    n_cells : int
        The number of detector cells.
    cell_width : float
        The width of a detector cell.
    centre : float | None
        The zero-based, fractional index of the cell onto whose centre the rotation axis projects.
        ``None`` is the centre of the detector.
    source_to_axis, source_to_detector : float | None
        The distances from the source, for a fan beam.
    """

    angles: np.ndarray
    n_cells: int
    cell_width: float
    centre: float | None = None
    source_to_axis: float | None = None
    source_to_detector: float | None = None

    def __post_init__(self) -> None:
        angles = to_real_array("angles", self.angles).ravel()
        object.__setattr__(self, "angles", angles)
        check_count(n_cells=self.n_cells, **{"the number of angles": len(angles)})
        check_positive(cell_width=self.cell_width)
        if np.ptp(angles) > 4 * np.pi:
            raise ValueError(
                f"angles must be in radians and span at most 4π, got a span of {np.ptp(angles):g}."
            )
        if not 0 <= self.axis_position <= self.n_cells:
            raise ValueError(f"centre={self.centre} is outside the {self.n_cells} detector cells.")
        if (self.source_to_axis is None) != (self.source_to_detector is None):
            raise ValueError(
                "source_to_axis and source_to_detector must both be set (fan beam) or both be "
                "None (parallel beam)."
            )
        if self.source_to_axis is not None:
            check_positive(source_to_axis=self.source_to_axis)
            check_positive(source_to_detector=self.source_to_detector)
            if self.magnification < 1:
                raise ValueError(
                    f"source_to_detector ({self.source_to_detector}) must be at least "
                    f"source_to_axis ({self.source_to_axis}); both are measured from the source."
                )

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a sinogram."""
        return len(self.angles), self.n_cells

    @property
    def axis_position(self) -> float:
        """The distance, in cells, from the detector's first edge to the axis's projection."""
        return self.n_cells / 2 if self.centre is None else self.centre + 0.5

    @property
    def magnification(self) -> float:
        """The geometric magnification from the rotation axis to the detector."""
        return (self.source_to_detector or 1.0) / (self.source_to_axis or 1.0)

    @property
    def divergence(self) -> float:
        """``1 / source_to_axis``, or zero for a parallel beam."""
        return 1 / (self.source_to_axis or np.inf)

    @property
    def pitch(self) -> float:
        """The cell width on a virtual detector through the rotation axis."""
        return self.cell_width / self.magnification

    @property
    def offsets(self) -> np.ndarray:
        """The cell centres on a virtual detector through the rotation axis."""
        return (np.arange(self.n_cells) + 0.5 - self.axis_position) * self.pitch

    @fill_doc
    def compute_pixel_width(self, size: int, width: float | None) -> float:
        """Return the side of a pixel.

        Parameters
        ----------
        %(ct_grid)s

        Returns
        -------
        pixel_width : float
            In the unit of ``cell_width``.
        """
        width = self.n_cells * self.pitch if width is None else width
        check_count(size=size)
        check_positive(width=width)
        if width * self.divergence >= np.sqrt(2):
            raise ValueError(
                f"An image of width {width:g} overlaps the source (source_to_axis is "
                f"{self.source_to_axis:g}); all lengths must have the same unit."
            )
        return width / size

    def __repr__(self) -> str:
        beam = "fan" if self.divergence else "parallel"
        return f"<CTGeometry | {beam} beam, {len(self.angles)} angles, {self.n_cells} cells>"
