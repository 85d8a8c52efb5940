"""Read a posterior file."""

from dataclasses import replace
from pathlib import Path

import mne

from ...sensors.file_readers import read_forward
from .oscillations.posterior import BAND_KEY, BandPosterior
from .posterior import Posterior
from .schema import POSTERIOR_FORMAT, POSTERIOR_RECORD, ROOT_NAME
from .stored_gain import resolve_link


def read_posterior(path: str | Path, forward: mne.Forward | str | Path | None = None) -> Posterior:
    """Read a posterior written by `Posterior.save` or by a study.

    Parameters
    ----------
    path : path-like
        The HDF5 file.
    forward : mne.Forward | path-like | None
        The forward solution of a study's posterior, which has no copy of the gain. ``None`` looks
        beside the file, in the study's cache and in its ``.outdated`` directory. A file written by
        `Posterior.save` needs none.

    Returns
    -------
    posterior : Posterior
        A `BandPosterior` if `fit_oscillations` made it.

    Examples
    --------
    >>> posterior.save("auditory-posterior.h5")
    >>> posterior = sourceimg.read_posterior("auditory-posterior.h5")
    """
    with POSTERIOR_FORMAT.open_file(path) as file:
        cls = BandPosterior if BAND_KEY in file[ROOT_NAME]["settings"] else Posterior
        posterior = POSTERIOR_FORMAT.read_record(file[ROOT_NAME], POSTERIOR_RECORD, cls)
    if not isinstance(forward, mne.Forward | None):
        forward = read_forward(Path(forward))
    return replace(posterior, _problem=resolve_link(posterior._problem, Path(path), forward))
