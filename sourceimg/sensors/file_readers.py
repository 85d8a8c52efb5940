"""Wrappers of MNE's readers whose errors name the file and its expected content."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import mne

from .._utils.files.text import check_text_size
from .._utils.warnings import DataWarning, SourceimgWarning
from .channel_names import find_channels

_TRUNCATED_FILE = re.compile(r"not match the file size|Omitted \d+ annot|Invalid tag|MarkerFile")
_MISSING_PACKAGE = re.compile(r"No module named|module \S+ is needed|is required to|pip install")
# How MNE's messages name an argument: "encoding='latin1'", "unexpected keyword argument".
_NAMED_OPTION = re.compile(r"[a-z_]{4,}=|argument")
OPTIONS_HINT = "Reader options are keywords of open_recording, or recording.options in a study."
_MAX_REASON_LENGTH = 600
_TEXT_SUFFIX = re.compile(r"(\.([va]hdr|eve|lst|e?locs?|el[cp]|csd|bvef|bvct)|[-_]eve\.txt)$")


def read_response(path: Path, condition: str | None = None) -> mne.Evoked | mne.BaseEpochs:
    """Read one average from a FIF file, or trials if its name ends in ``epo.fif``.

    Parameters
    ----------
    path : Path
        The file.
    condition : str | None
        The name of an average or of an event, or the position of an average, counted from 0.
        It is needed if the file holds several averages.

    Returns
    -------
    response : mne.Evoked | mne.Epochs
        The data as stored.
    """
    if path.name.endswith(("epo.fif", "epo.fif.gz")):
        epochs = call_reader(mne.read_epochs, path, "epochs (-epo.fif)")
        if condition is not None and condition not in epochs.event_id:
            raise ValueError(
                f"{path} has no event {condition!r}; choose one of {list(epochs.event_id)}."
            )
        return epochs if condition is None else epochs[condition]

    stored = call_reader(mne.read_evokeds, path, "averages (-ave.fif)")
    averages = [evoked for evoked in stored if evoked.kind == "average"]
    if not averages:
        raise ValueError(
            f"{path} holds no average; give averages (-ave.fif) or trials (-epo.fif), or start "
            "from a continuous recording with `sourceimg init`."
        )
    named = [evoked for evoked in averages if condition in (None, evoked.comment)]
    numbered = [evoked for i, evoked in enumerate(averages) if condition == str(i)]
    if len(selected := named or numbered) != 1:
        listing = ", ".join(f"{i} ({evoked.comment[:40]!r})" for i, evoked in enumerate(averages))
        cause = f"{len(averages)} averages" if condition is None else f"no single {condition!r}"
        raise ValueError(f"{path} holds {cause}; choose a condition by number or name: {listing}.")
    return selected[0]


def read_covariance(path: Path) -> mne.Covariance:
    """Read a noise covariance from a FIF file."""
    return call_reader(mne.read_cov, path, "a noise covariance (-cov.fif)")


def read_forward(path: Path) -> mne.Forward:
    """Read a forward solution from a FIF file."""
    return call_reader(mne.read_forward_solution, path, "a forward solution (-fwd.fif)")


def read_transform(path: Path) -> mne.transforms.Transform:
    """Read the transform between the head and MRI frames from a FIF file."""
    return call_reader(mne.read_trans, path, "a head-to-MRI transform (-trans.fif)")


def mark_bad_channels(info: mne.Info, names: Sequence[str]) -> None:
    """Add ``names`` to the bad channels of ``info``, in place."""
    info["bads"] = list(dict.fromkeys([*info["bads"], *find_channels(names, info.ch_names)]))


def call_reader(reader: Callable[..., Any], path: Path, content: str, **options: Any) -> Any:
    """Call `reader` on `path`; `content` describes the expected content in error messages."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; give the path of a file with {content}.")
    if _TEXT_SUFFIX.search(path.name.lower()):
        check_text_size(path)
    try:
        # Some readers' packages print their progress.
        with warnings.catch_warnings(record=True) as caught, redirect_stdout(io.StringIO()):
            warnings.simplefilter("always")
            result = reader(path, **{"verbose": "warning"} | options)
    except MemoryError:
        raise
    except Exception as error:  # MNE's readers raise almost any type on a wrong or damaged file
        raise ValueError(_describe_read_error(error, path, content)) from error
    # MNE's other warnings concern its conventions, such as file name suffixes.
    for message, category in {str(item.message): item.category for item in caught}.items():
        if issubclass(category, SourceimgWarning):
            warnings.warn(message, category, stacklevel=3)
        elif _TRUNCATED_FILE.search(message):
            warnings.warn(f"{path} may be incomplete: {message}", DataWarning, stacklevel=3)
    return result


def _describe_read_error(error: Exception, path: Path, content: str) -> str:
    """Return one line with the reader's whole message, which often ends in the remedy."""
    reason = " ".join(str(error).split()).rstrip(".:") or type(error).__name__
    if len(reason) > _MAX_REASON_LENGTH:
        reason = f"{reason[: _MAX_REASON_LENGTH // 2]} ... {reason[-_MAX_REASON_LENGTH // 2 :]}"
    message = f"{path} cannot be read as {content} ({reason})"
    if isinstance(error, ImportError) or _MISSING_PACKAGE.search(reason):
        return f'{message}; the extra "sourceimg[formats]" installs the packages of all readers.'
    if content.endswith("recording") and _NAMED_OPTION.search(reason):
        return f"{message}. {OPTIONS_HINT}"
    return f"{message}; check that it is the right file and that it is complete."
