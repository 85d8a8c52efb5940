"""The template head and its atlas, as a cached FreeSurfer subjects directory."""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import mne
import nibabel

from ..._utils.files.cache import ensure_cache_entry, get_cache_directory, verify_cache_entry
from ...datasets.manifest import read_packaged_manifest
from ..surface import read_surface
from .fsaverage import CORTEX_FILES, TEMPLATE_SUBJECT, list_copied_paths, write_fsaverage

# Increment the suffix whenever write_fsaverage changes, to invalidate cached copies.
_DIRECTORY_NAME = "template-2"
_ATLAS_ENTRY = "atlas"
_ATLAS_FILES = "label/lh.aparc.annot", "label/rh.aparc.annot", "mri/aseg.mgz"
# In seconds. Without it, each process and table would wait for a connection timeout when offline.
_RETRY_INTERVAL = 600


def template_subjects_dir(*, atlas: bool = False) -> Path:
    """Return a FreeSurfer subjects directory that contains the template as ``"fsaverage"``.

    It is built on first use, with no download, in the user's cache or in the directory
    ``SOURCEIMG_CACHE``. FreeSurfer's full fsaverage is copied into it if it is in ``SUBJECTS_DIR``
    or ``FREESURFER_HOME``. Otherwise the cortex is fsaverage5, whose vertices are fsaverage's
    first 10,242. The outer skull is synthetic, unless the full fsaverage has head surfaces.

    Parameters
    ----------
    atlas : bool
        Whether to download the parcellation ``"aparc"`` and ``aseg.mgz`` (3 MB) if they are not
        installed yet. If they are, the directory has them either way.

    Returns
    -------
    subjects_dir : Path
        For the ``subjects_dir`` argument of MNE's and sourceimg's functions.

    Examples
    --------
    >>> subjects_dir = sourceimg.template_subjects_dir(atlas=True)
    >>> labels = mne.read_labels_from_annot("fsaverage", subjects_dir=subjects_dir)
    """
    full_directory = find_full_fsaverage()
    suffix = "" if full_directory is None else f"-{_hash_file_stats(full_directory)}"
    subjects_dir = get_cache_directory() / f"{_DIRECTORY_NAME}{suffix}"
    ensure_cache_entry(
        subjects_dir,
        TEMPLATE_SUBJECT,
        lambda directory: write_fsaverage(directory / TEMPLATE_SUBJECT, full_directory),
    )
    _add_atlas(subjects_dir / TEMPLATE_SUBJECT, full_directory, download=atlas)
    return subjects_dir


def try_fetch_atlas() -> Path:
    """Return `template_subjects_dir`, with the atlas unless its download fails or just failed."""
    subjects_dir = template_subjects_dir()
    failure_marker = subjects_dir / ".atlas-download-failed"
    with suppress(OSError):
        if abs(time.time() - failure_marker.stat().st_mtime) < _RETRY_INTERVAL:
            return subjects_dir
    try:
        template_subjects_dir(atlas=True)
    except OSError:
        with suppress(OSError):  # the cache may be read-only
            failure_marker.touch()
    return subjects_dir


def is_template(subject: str | None, subjects_dir: Path | None) -> bool:
    """Return whether the arguments name the subject that `template_subjects_dir` creates."""
    is_cached = subjects_dir is not None and subjects_dir.name.startswith(_DIRECTORY_NAME)
    return is_cached and subject == TEMPLATE_SUBJECT


def find_full_fsaverage() -> Path | None:
    """Find the user's copy of FreeSurfer's fsaverage, in ``SUBJECTS_DIR`` or FreeSurfer's home."""
    home = os.environ.get("FREESURFER_HOME")
    for parent in (mne.get_config("SUBJECTS_DIR"), home and Path(home, "subjects")):
        if parent and not is_template(TEMPLATE_SUBJECT, Path(parent)):
            subject_directory = Path(parent).expanduser().absolute() / TEMPLATE_SUBJECT
            if all((subject_directory / name).is_file() for name in CORTEX_FILES):
                return subject_directory
    return None


def _hash_file_stats(full_directory: Path) -> str:
    paths = list_copied_paths(full_directory)
    states = [(str(path), path.stat().st_size, path.stat().st_mtime) for path in paths]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:12]


def _add_atlas(subject_directory: Path, full_directory: Path | None, *, download: bool) -> None:
    # Files copied from the full fsaverage belong to the template's own cache entry.
    names = [
        name for name in _ATLAS_FILES if not (full_directory and (full_directory / name).exists())
    ]
    if not names or verify_cache_entry(subject_directory, _ATLAS_ENTRY):
        return
    # An atlas that an earlier version installed without checksums needs no download.
    download = download and not all((subject_directory / name).exists() for name in names)
    manifest = read_packaged_manifest("fsaverage_labels")
    if not (download or all((manifest.directory / file.path).exists() for file in manifest.files)):
        return
    try:
        manifest.fetch_files()
    except (OSError, ValueError) as error:
        if not download:
            return
        raise OSError(f"The template's atlas is not available. {error}") from error

    def write_atlas(directory: Path) -> None:
        for path in (directory / name for name in names):
            path.parent.mkdir(exist_ok=True)
            if path.suffix == ".annot":
                parcel_ids, *table = nibabel.freesurfer.read_annot(manifest.directory / path.name)
                white = read_surface(subject_directory / "surf" / f"{path.name[:2]}.white")
                nibabel.freesurfer.write_annot(path, parcel_ids[: len(white.points)], *table)
            else:
                shutil.copyfile(manifest.directory / path.name, path)

    ensure_cache_entry(subject_directory, _ATLAS_ENTRY, write_atlas)
