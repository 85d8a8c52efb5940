"""A BEM that is interpolated over the skull conductivity."""

import mne
import numpy as np
from scipy.interpolate import CubicSpline
from tqdm.auto import tqdm

from ..anatomy.subject import Anatomy
from .collocation import ISOLATED_SKULL_RATIO, apply_solution_matrix, compute_solid_angles
from .fields import BemFields
from .model import convert_bem_surfaces, make_bem_surfaces

# The interpolation knots. The gain is smooth in the logarithm of the ratio.
_SKULL_TO_BRAIN_RATIOS = np.geomspace(1 / 400, 0.999 * ISOLATED_SKULL_RATIO, 6)


class SkullInterpolatedBem:
    """The gain at any position, for skull-to-brain conductivity ratios from 1/400 to 1/10.

    Attributes
    ----------
    names : list of str
        The channels.
    inner_skull : Surface
        In the head frame.
    conductivity : tuple of float
        Of brain, skull and scalp, as given.
    limits : tuple of float
        The minimum and maximum skull conductivity, in S/m.
    """

    def __init__(
        self, info: mne.Info, anatomy: Anatomy, conductivity: tuple[float, ...], ico: int
    ) -> None:
        surfaces = make_bem_surfaces(anatomy.folder.name, anatomy.folder.parent, conductivity, ico)
        matrix = anatomy.mri_head_t["trans"]
        layers = [layer.apply_transform(matrix) for layer in convert_bem_surfaces(surfaces)]
        self._fields, angles = BemFields(info, layers), compute_solid_angles(layers)
        brain, _, scalp = conductivity
        skulls, transfers = brain * _SKULL_TO_BRAIN_RATIOS, []
        for skull in tqdm(skulls, "Solving the BEM", delay=2, leave=False, disable=None):
            sigmas = (scalp, skull, brain)
            readout = self._fields.compute_readout(sigmas)
            rows = apply_solution_matrix(readout, layers, angles, sigmas)
            transfers.append(rows * self._fields.compute_source_weights(sigmas))
        self._transfer = CubicSpline(np.log(skulls), transfers)
        self.names, self.inner_skull = self._fields.names, layers[-1]
        self.conductivity = conductivity
        self.limits = float(skulls[0]), float(skulls[-1])

    def compute_gain(self, positions: np.ndarray, skull: float) -> np.ndarray:
        """Return the gain at skull conductivity ``skull``, shape (n_channels, n_positions, 3)."""
        return self._fields.compute_gain(positions, self._transfer(np.log(skull)))
