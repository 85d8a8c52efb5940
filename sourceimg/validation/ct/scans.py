"""Load measured CT scans: two public data sets, or the user's file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import h5py
import numpy as np
from matplotlib.image import imread
from pydantic import PositiveFloat
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from ..._utils.files.toml import StrictTable, read_toml, validate_table
from ...bayes.checks import to_real_array
from ...bayes.operators.ct_geometry import CTGeometry
from ...datasets.manifest import fetch_dataset

TOOTH_CENTRE = 295.5


@dataclass(frozen=True, eq=False)
class CTScan:
    """Line integrals, their geometry, and the side of the square to reconstruct."""

    name: str
    sinogram: np.ndarray
    geometry: CTGeometry
    width: float | None = None
    strength: float = 1.0
    reference: np.ndarray | None = None

    def bin_cells(self, factor: int) -> CTScan:
        """Return the scan with the means of ``factor`` neighbouring cells."""
        geometry, n_cells = self.geometry, self.geometry.n_cells // factor
        means = self.sinogram[:, : n_cells * factor].reshape(-1, n_cells, factor).mean(axis=2)
        width, centre = geometry.cell_width * factor, geometry.axis_position / factor - 0.5
        coarse = replace(geometry, n_cells=n_cells, cell_width=width, centre=centre)
        return replace(self, sinogram=means, geometry=coarse)

    def limit_angles(self, span: float) -> CTScan:
        """Return the scan with the angles within ``span`` of the first."""
        mask = np.abs(self.geometry.angles - self.geometry.angles[0]) <= span
        geometry = replace(self.geometry, angles=self.geometry.angles[mask])
        return replace(self, sinogram=self.sinogram[mask], geometry=geometry)


def load_tooth_scan() -> CTScan:
    """Return one slice of a tooth: a parallel beam over half a turn, in units of cells."""
    with h5py.File(fetch_dataset("ct_tooth") / "tooth.h5") as file:
        group = file["exchange"]
        counts, dark, white = (group[name][:, 0] for name in ("data", "data_dark", "data_white"))
        angles = np.radians(group["theta"][:])
    sinogram = -np.log((counts - dark.mean(0)) / (white.mean(0) - dark.mean(0)), dtype=float)
    geometry = CTGeometry(angles, sinogram.shape[1], 1.0, TOOTH_CENTRE)
    return CTScan("tooth", sinogram, geometry, 512.0)


def load_disc_scan() -> CTScan:
    """Return an acrylic disc with holes: a fan beam over 60°, in mm, with a segmentation."""
    directory = fetch_dataset("ct_htc2022")
    content = loadmat(directory / "htc2022_ta_sparse_example.mat", simplify_cells=True)
    sinogram, parameters = (content["CtDataLimited"][key] for key in ("sinogram", "parameters"))
    geometry = CTGeometry(
        np.radians(parameters["angles"]),
        sinogram.shape[1],
        parameters["pixelSizePost"],
        source_to_axis=parameters["distanceSourceOrigin"],
        source_to_detector=parameters["distanceSourceDetector"],
    )
    reference = imread(directory / "htc2022_ta_full_recon_fbp_seg.png").astype(float)
    return CTScan("disc", sinogram, geometry, len(reference) * geometry.pitch, reference=reference)


class _ScanFile(StrictTable):
    sinogram: str
    variable: str | None = None
    angles_along: Literal["rows", "columns"] = "rows"
    first_angle: float = 0.0
    angle_step: float
    cell_width: PositiveFloat
    centre: float | None = None
    source_to_axis: PositiveFloat | None = None
    source_to_detector: PositiveFloat | None = None
    width: PositiveFloat | None = None
    strength: PositiveFloat = 1.0


def _read_array(path: Path, variable: str | None) -> np.ndarray:
    if not path.is_file():
        raise FileNotFoundError(f"Sinogram file not found: {path}")
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        content = loadmat(path)
    except (ValueError, EOFError, IndexError, OSError, NotImplementedError, MatReadError) as error:
        raise ValueError(
            f"{path} could not be read ({error}); save the sinogram with numpy.save, or from "
            "MATLAB with -v7."
        ) from error
    names = [name for name in content if not name.startswith("__")]
    selected = names[0] if variable is None and len(names) == 1 else variable
    if selected not in names:
        raise ValueError(f"{path} contains {', '.join(names)}; set variable to one of them.")
    return content[selected]


def read_scan(path: Path) -> CTScan:
    """Read the TOML file that describes a scan, and the sinogram that it names."""
    config = validate_table(_ScanFile, read_toml(path), path)
    source = path.parent / Path(config.sinogram).expanduser()
    values = np.squeeze(_read_array(source, config.variable))
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        raise ValueError(f"{source} contains {values.dtype} of shape {values.shape}, not a matrix.")
    sinogram = to_real_array(str(source), values if config.angles_along == "rows" else values.T)
    if not 0 < (span := abs(config.angle_step) * (len(sinogram) - 1)) <= 360.5:
        raise ValueError(
            f"{path}: {len(sinogram)} angles in steps of {config.angle_step:g} degrees span "
            f"{span:g}; check angle_step and angles_along."
        )
    if sinogram[:, [0, -1]].mean() >= sinogram.mean():
        raise ValueError(
            f"{source} is no larger in the middle of the detector than at its ends; give line "
            "integrals, -log(intensity / intensity in air), and check angles_along."
        )
    angles = np.radians(config.first_angle + config.angle_step * np.arange(len(sinogram)))
    distances = config.source_to_axis, config.source_to_detector
    geometry = CTGeometry(angles, sinogram.shape[1], config.cell_width, config.centre, *distances)
    return CTScan("scan", sinogram, geometry, config.width, config.strength)
