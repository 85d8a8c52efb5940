"""Selection of the time samples that become a scene's frames."""

import numpy as np

# Limits the file size of HTML pages and movies.
MAX_FRAMES = 150


def select_frame_samples(
    magnitude: np.ndarray, times: np.ndarray, time: float | None
) -> np.ndarray:
    """Return evenly spaced samples, plus the peak sample and the one nearest ``time``."""
    uniform = np.linspace(0, len(times) - 1, min(len(times), MAX_FRAMES)).round().astype(int)
    requested = [] if time is None else [int(np.abs(times - time).argmin())]
    return np.union1d(uniform, [magnitude.argmax(), *requested])


def stack_frames(values: np.ndarray, samples: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
    """Move time first in ``values`` (n, ..., n_times), and append each row's peak as a frame."""
    peaks = values[np.arange(len(values)), ..., magnitude.argmax(axis=1)]
    return np.concatenate([np.moveaxis(values[..., samples], -1, 0), peaks[None]], dtype=np.float32)
