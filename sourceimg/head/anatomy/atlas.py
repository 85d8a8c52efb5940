"""Anatomical labels of a FreeSurfer subject. Positions are in the MRI frame."""

import gzip
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import mne
import nibabel
import numpy as np
from scipy.spatial import KDTree

from ..surface import read_surface

HEMISPHERES = ("lh", "rh")
# FreeSurfer label IDs: thalamus, caudate, putamen, pallidum, hippocampus, amygdala and accumbens of
# each hemisphere, and the brain stem.
SUBCORTICAL_IDS = (10, 11, 12, 13, 17, 18, 26, 49, 50, 51, 52, 53, 54, 58, 16)
CEREBELLUM_IDS = (8, 47)
GREY_MATTER_IDS = (3, 42, *CEREBELLUM_IDS, *SUBCORTICAL_IDS)

# Points further than this from the cortex, in metres, get no parcel name.
MAX_CORTEX_DISTANCE = 0.01
MEDIAL_WALL = "medial wall"
# The medial wall proper, in metres from the cortex's centroid. FreeSurfer's unlabelled area also
# extends laterally and ventrally, over the hippocampus and the amygdala.
_MEDIAL_WALL_HALF_WIDTH, _MEDIAL_WALL_DEPTH = 0.012, 0.025
_UNLABELLED_PARCELS = ("unknown", "corpuscallosum", "medial_wall", "???")


@cache
def get_structure_names() -> dict[int, str]:
    """Return the names of subcortical and cerebellar grey structures, by label ID."""
    names = {tissue_id: name for name, tissue_id in mne.read_freesurfer_lut()[0].items()}
    return {key: names[key].removesuffix("-Proper") for key in (*SUBCORTICAL_IDS, *CEREBELLUM_IDS)}


@dataclass(frozen=True, eq=False)
class Atlas:
    """The parcellation ``name`` and the segmentation in ``subject_directory``."""

    subject_directory: Path
    name: str

    @property
    def annotation_paths(self) -> list[Path]:
        """The ``.annot`` file of each hemisphere."""
        return [self.subject_directory / f"label/{hemi}.{self.name}.annot" for hemi in HEMISPHERES]

    @property
    def segmentation_path(self) -> Path:
        """The path of ``aseg.mgz``."""
        return self.subject_directory / "mri" / "aseg.mgz"

    @property
    def has_parcels(self) -> bool:
        """Whether both annotation files exist."""
        return all(path.is_file() for path in self.annotation_paths)

    def list_parcel_names(self) -> list[str]:
        """List the names of the cortical parcels."""
        return [name for name in np.unique(self._cortex[1]).tolist() if name]

    def find_nearest_parcels(self, points: np.ndarray) -> np.ndarray:
        """Return the parcel nearest to each point, or ``""`` beyond `MAX_CORTEX_DISTANCE`."""
        if not self.has_parcels:
            return np.full(len(points), "", object)
        tree, parcels = self._cortex
        indices = tree.query(points, distance_upper_bound=MAX_CORTEX_DISTANCE)[1]
        return np.append(parcels, "")[indices].astype(object)

    def name_unlabelled_points(self, points: np.ndarray, on_cortex: bool) -> np.ndarray:
        """Return the nearest parcel, ignoring unlabelled vertices, or else the medial wall."""
        tree, parcels = self._labelled_cortex
        distances, indices = tree.query(points)
        names, is_distant = parcels[indices].astype(object), distances > MAX_CORTEX_DISTANCE
        if not on_cortex:
            return np.where(is_distant, "", names)
        x, _, z = (points - tree.data.mean(axis=0)).T
        is_medial = (np.abs(x) < _MEDIAL_WALL_HALF_WIDTH) & (z > -_MEDIAL_WALL_DEPTH)
        return np.where(is_distant & is_medial, MEDIAL_WALL, names)

    def get_tissue_ids(self, points: np.ndarray) -> np.ndarray:
        """Return the ``aseg`` label ID at each point; 0 outside the brain."""
        voxels, to_voxel = self._voxels
        indices = np.rint(mne.transforms.apply_trans(to_voxel, 1e3 * points)).astype(int)
        is_inside = ((indices >= 0) & (indices < voxels.shape)).all(axis=1)
        return voxels[tuple(indices.T * is_inside)] * is_inside

    @cached_property
    def _voxels(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.segmentation_path.is_file():
            raise FileNotFoundError(
                f"The segmentation {self.segmentation_path} does not exist; run FreeSurfer's "
                'recon-all, or use sources="volume".'
            )
        try:
            # With a path, nibabel decompresses twice: the first time to read the footer.
            content = gzip.decompress(self.segmentation_path.read_bytes())
            image = nibabel.MGHImage.from_bytes(content)
            return np.asarray(image.dataobj), np.linalg.inv(image.header.get_vox2ras_tkr())
        except Exception as error:  # The reader raises almost any type on a damaged file.
            raise ValueError(f"{self.segmentation_path} is damaged ({error}).") from error

    @cached_property
    def _labelled_cortex(self) -> tuple[KDTree, np.ndarray]:
        tree, parcels = self._cortex
        return KDTree(tree.data[parcels != ""]), parcels[parcels != ""]

    @cached_property
    def _cortex(self) -> tuple[KDTree, np.ndarray]:
        points, parcels = [], []
        for hemi, path in zip(HEMISPHERES, self.annotation_paths, strict=True):
            points.append(read_surface(self.subject_directory / "surf" / f"{hemi}.white").points)
            try:
                parcel_ids, _, encoded_names = nibabel.freesurfer.read_annot(path)
            except Exception as error:
                raise ValueError(f"{path} is damaged ({error}).") from error
            if len(parcel_ids) != len(points[-1]):
                raise ValueError(
                    f"{path} has {len(parcel_ids):,} vertices and {hemi}.white "
                    f"{len(points[-1]):,}; use the parcellation of this subject."
                )
            names = [name.decode() for name in encoded_names]
            names = [
                "" if name.lower() in _UNLABELLED_PARCELS else f"{name}-{hemi}" for name in names
            ]
            # An unlabelled vertex has the ID -1, which selects the appended "".
            parcels.append(np.array([*names, ""])[parcel_ids])
        return KDTree(np.vstack(points)), np.concatenate(parcels)


def open_atlas(subject_directory: Path, name: str) -> Atlas:
    """Return a cached atlas. A change to any of its files invalidates the cache."""
    atlas = Atlas(subject_directory, name)
    surface_paths = subject_directory.glob("surf/?h.white")
    paths = atlas.segmentation_path, *atlas.annotation_paths, *surface_paths
    change_times = tuple(path.stat().st_ctime_ns for path in paths if path.exists())
    return _get_cached_atlas(subject_directory, name, change_times)


@lru_cache(maxsize=3)
def _get_cached_atlas(subject_directory: Path, name: str, change_times: tuple[int, ...]) -> Atlas:
    return Atlas(subject_directory, name)
