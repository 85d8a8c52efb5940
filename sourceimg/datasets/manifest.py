"""Manifests of public data sets, and checksum-verified downloads."""

import os
from pathlib import Path
from typing import Annotated

import pooch
from pydantic import Field

from .._utils.files.cache import get_cache_directory
from .._utils.files.toml import StrictTable, read_toml, validate_table

# data_manifests/ is not installed, and has symbolic links to these files.
MANIFEST_DIRECTORY = Path(__file__).with_name("manifests")
# No component starts with a dot, so a path cannot escape the data set's directory.
_RelativePath = Annotated[str, Field(pattern=r"^\w[\w .+-]*(/\w[\w .+-]*)*$")]


class DataFile(StrictTable):
    """One file of a data set."""

    path: _RelativePath
    url: str
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    licence: str


class Manifest(StrictTable):
    """A data set, as described by a file in ``data_manifests/``."""

    name: _RelativePath
    description: str
    credit: str
    files: list[DataFile]

    @property
    def directory(self) -> Path:
        """The local directory of the data set, which `fetch_files` populates."""
        return (_get_user_data_directory() or get_cache_directory() / "data") / self.name

    def fetch_files(self) -> None:
        """Download missing files, or verify those in ``SOURCEIMG_DATA`` if it is set."""
        for file in self.files:
            if _get_user_data_directory():
                _verify_file(file, self.directory / file.path)
            else:
                _download_file(file, self.directory / file.path)


def read_manifest(path: Path) -> Manifest:
    """Read and validate a manifest."""
    return validate_table(Manifest, read_toml(path), path)


def read_packaged_manifest(name: str) -> Manifest:
    """Read the manifest of one of the data sets that `fetch_dataset` offers."""
    names = sorted(path.stem for path in MANIFEST_DIRECTORY.glob("*.toml"))
    if name not in names:
        raise ValueError(f"name must be one of {', '.join(names)}, got {name!r}.")
    return read_manifest(MANIFEST_DIRECTORY / f"{name}.toml")


def fetch_dataset(name: str) -> Path:
    """Download a public data set of the examples and scenarios, unless it is already cached.

    If ``SOURCEIMG_DATA`` is set, the files there are verified and nothing is downloaded.

    Parameters
    ----------
    name : str
        Such as ``"mne_sample"`` or ``"eeglab"``. ``data_manifests/NAME.toml`` gives the data
        set's credit, size and licence.

    Returns
    -------
    directory : pathlib.Path
        The directory that contains its files.

    Examples
    --------
    >>> raw = mne.io.read_raw(sourceimg.fetch_dataset("eeglab") / "test_raw.set")
    """
    manifest = read_packaged_manifest(name)
    manifest.fetch_files()
    return manifest.directory


def _get_user_data_directory() -> Path | None:
    directory = os.environ.get("SOURCEIMG_DATA")
    return Path(directory).expanduser().absolute() if directory else None


def _verify_file(file: DataFile, path: Path) -> None:
    # SOURCEIMG_DATA belongs to the user, so its files are never overwritten.
    if not path.is_file() or pooch.file_hash(str(path)) != file.sha256:
        raise ValueError(
            f"{path} is missing or differs from its manifest; download it from {file.url}, or "
            "unset SOURCEIMG_DATA to download it automatically."
        )


def _download_file(file: DataFile, path: Path) -> None:
    try:
        pooch.retrieve(file.url, file.sha256, path.name, path.parent, progressbar=True)
    except (OSError, ValueError) as error:
        cause = "checksum mismatch" if type(error) is ValueError else type(error).__name__
        raise OSError(
            f"{file.url} could not be downloaded ({cause}); retry, or set SOURCEIMG_DATA to a "
            "directory that contains the data set."
        ) from error
