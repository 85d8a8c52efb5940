"""The gain in a posterior file: exact, quantized, or a link to a study's forward file."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NoReturn

import mne
import numpy as np

from ..._utils.files.names import ARCHIVE_DIRECTORY, FORWARD_SUFFIX
from ..._utils.files.quantization import QuantizedBlocks
from ..._utils.parallel import thread_pool
from ..._utils.warnings import HeadModelWarning
from ...sensors.file_readers import read_forward
from ..problem import WhitenedProblem, emit_warning
from ..whitened_forward import WhitenedForward
from .noise.lead_field_basis import select_probes
from .spatial_filter import DISTRIBUTED_SNR
from .window_fit import WindowFit

# The relative RMS error of the gain, and of its product with each window's noise transform and
# minimum-norm filter. The estimates depend on those products, which have far fewer rows.
GAIN_TOLERANCE, TRANSFORMED_TOLERANCE = 0.05, 0.003
# The visited locations are stored more precisely, as are those with this fraction of a patch's
# moment. The errors of its other locations average out.
REFINED_FRACTION = 0.005
# A forward solution that was computed again differs by rounding, so a checksum would not match.
FINGERPRINT_TOLERANCE = 1e-4
_PROBE_COUNT = 1000


@dataclass(frozen=True, eq=False)
class GainLink:
    """The path of a forward file in a study's cache, and what identifies its whitened gain."""

    path: str
    shape: tuple[int, ...]
    fingerprint: np.ndarray


type StoredGain = np.ndarray | QuantizedBlocks | GainLink


@dataclass(frozen=True, eq=False)
class StoredForward(WhitenedForward):
    """A forward model with the stored form of its gain, so that it is quantized only once."""

    stored_gain: StoredGain


@dataclass(frozen=True)
class _MissingGain:
    """Replaces a gain that was not found, so that only the results that need it fail."""

    shape: tuple[int, ...]
    message: str

    def _raise_error(self, *arguments: Any, **options: Any) -> NoReturn:
        raise FileNotFoundError(self.message)

    __array__ = __getitem__ = _raise_error

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else FileNotFoundError(self.message)

    def __len__(self) -> int:
        return self.shape[0]


def _convert_forward(problem: WhitenedProblem, cls: type, **changes: Any) -> WhitenedProblem:
    values = {item.name: getattr(problem.forward, item.name) for item in fields(WhitenedForward)}
    return replace(problem, forward=cls(**values | changes))


def _compute_fingerprint(gain: np.ndarray) -> np.ndarray:
    columns = gain.reshape(-1, gain.shape[2])
    return np.cos(np.arange(len(columns), dtype=float) ** 2) @ columns


def _estimate_filter_factor(gain: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Approximate the matrix by which `make_posterior_operator` amplifies the gain's weak axes."""
    rows = np.vstack(gain[select_probes(len(gain), _PROBE_COUNT)]) @ transform.T
    signal = DISTRIBUTED_SNR * len(transform) * rows.T @ rows / np.vdot(rows, rows)
    return np.linalg.solve(np.eye(len(transform)) + signal, transform)


def encode_gain(problem: WhitenedProblem, fits: tuple[WindowFit, ...]) -> WhitenedProblem:
    """Return ``problem`` with a `StoredForward`, whose gain is quantized unless it has one."""
    if isinstance(problem.forward, StoredForward):
        return problem
    tolerances = [(np.eye(problem.gain.shape[2]), GAIN_TOLERANCE)]
    for transform in (fit.noise.transform for fit in fits):
        matrices = transform, _estimate_filter_factor(problem.gain, transform)
        tolerances += [(matrix, TRANSFORMED_TOLERANCE) for matrix in matrices]
    refined = [fit.visited for fit in fits] + [
        patch.locations[patch.amplitudes > REFINED_FRACTION * patch.amplitudes.sum()]
        for fit in fits
        for patch in fit.patches or ()
    ]
    stored = QuantizedBlocks.from_blocks(problem.gain, tolerances, np.unique(np.hstack(refined)))
    return _convert_forward(problem, StoredForward, stored_gain=stored)


def decode_gain(stored: StoredGain) -> Any:
    """Return the gain, or None for a link, which `resolve_link` follows."""
    if isinstance(stored, GainLink):
        return None
    return stored.to_blocks() if isinstance(stored, QuantizedBlocks) else stored


def link_gain(problem: WhitenedProblem, forward_path: Path) -> WhitenedProblem:
    """Return ``problem`` with a gain that is stored as a link to the file that it came from."""
    link = GainLink(str(forward_path), problem.gain.shape, _compute_fingerprint(problem.gain))
    return _convert_forward(problem, StoredForward, stored_gain=link)


def _get_forward_pattern(path: Path) -> str:
    """Return the name of the forward file that a study writes beside the posterior ``path``."""
    prefix, separator, _ = path.name.partition("_desc-")
    return (prefix if separator else "*") + FORWARD_SUFFIX


def _iter_forward_paths(path: Path, cached_path: Path) -> Iterator[Path]:
    """Yield the files that may be the forward solution of a posterior, the most likely first."""
    directory = path.resolve().parent
    yield directory / _get_forward_pattern(path)
    yield directory.parent / cached_path.parent.name / cached_path.name  # in a cache that moved
    yield cached_path
    yield from sorted(directory.glob(f"*{FORWARD_SUFFIX}"))
    if ARCHIVE_DIRECTORY in (parts := directory.parts):  # the posterior is in ARCHIVE/TIMESTAMP
        index = parts.index(ARCHIVE_DIRECTORY)
        directory = Path(*parts[:index], *parts[index + 2 :])
        yield directory / _get_forward_pattern(path)
    for root in directory.parents[:3]:  # the directory is sub-*/[ses-*/]DATATYPE
        pattern = f"*/{glob.escape(directory.relative_to(root).as_posix())}/*{FORWARD_SUFFIX}"
        yield from sorted((root / ARCHIVE_DIRECTORY).glob(pattern), reverse=True)


def _compute_linked_gain(stored: WhitenedForward, link: GainLink, forward: mne.Forward) -> Any:
    """Return the whitened gain of ``forward``, or None if it is not that of ``link``."""
    # Other channels raise a KeyError, and other orientations a ValueError.
    with suppress(KeyError, ValueError), thread_pool():
        if forward["nsource"] == len(stored.space.positions):
            dipoles = WhitenedForward.from_forward(
                forward, stored.info, stored.whitener, stored.space
            )
            gain = dipoles.with_source_model(stored.source_model).gain
            error = np.linalg.norm(_compute_fingerprint(gain) - link.fingerprint)
            if error <= FINGERPRINT_TOLERANCE * np.linalg.norm(link.fingerprint):
                return gain
    return None


def _find_linked_gain(stored: WhitenedForward, link: GainLink, path: Path) -> Any:
    for candidate in dict.fromkeys(_iter_forward_paths(path, Path(link.path))):
        with suppress(OSError, ValueError):  # missing or damaged
            if (gain := _compute_linked_gain(stored, link, read_forward(candidate))) is not None:
                return gain
    message = (
        f"The forward file of {path} is missing or is another head model's: its study wrote it as "
        f"{_get_forward_pattern(path)} and {link.path}. The sources and diagnostics do not need "
        "it, but the maps do; copy it into the same directory, or pass it to read_posterior as "
        f"forward. A rerun with another head model moves it to {ARCHIVE_DIRECTORY}."
    )
    emit_warning(HeadModelWarning(message))
    return _MissingGain(link.shape, message)


def resolve_link(
    problem: WhitenedProblem, path: Path, forward: mne.Forward | None
) -> WhitenedProblem:
    """Return the problem of the file ``path`` with its gain, if the file only links to that."""
    if not isinstance(link := getattr(problem.forward, "stored_gain", None), GainLink):
        return problem
    if forward is None:
        gain = _find_linked_gain(problem.forward, link, path)
    elif (gain := _compute_linked_gain(problem.forward, link, forward)) is None:
        raise ValueError(
            f"forward is not the forward solution that {path} was fitted with; pass its study's "
            f"{_get_forward_pattern(path)}, or an earlier one from {ARCHIVE_DIRECTORY}."
        )
    return _convert_forward(problem, WhitenedForward, gain=gain)
