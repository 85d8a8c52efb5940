"""The posterior file format: HDF5 arrays and JSON scalars, no pickles. See docs/posterior.md.

All stored names are here or in `sourceimg.inverse.schema`. They are independent of class and
attribute names, and changing one requires a new `FORMAT_VERSION` and a migration.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import mne
import numpy as np

from ..._utils.files.quantization import QuantizedBlocks
from ..._utils.files.records import Record, RecordFormat
from ...bayes.diagnostics import Diagnostics
from ...bayes.hbm.draws import Draws
from ...sensors.noise.whitening import Whitener
from ..problem import WhitenedProblem
from ..schema import SPACE_RECORD, decode_info, encode_info
from ..solution_space import SolutionSpace
from ..source import Source, SourceList
from ..source_models import AREA, SourceModel
from ..waveforms.waveform import Waveform, WaveformModel
from .extent.patch import Patch
from .noise.window_noise import WindowNoise
from .stored_gain import GainLink, StoredForward, StoredGain, decode_gain, encode_gain, link_gain
from .window_fit import WindowFit

FORMAT_VERSION = 3
ROOT_NAME = "posterior"


def _serialize_info(evoked: mne.Evoked) -> np.ndarray:
    """FIF would round the data, so they are stored apart from the measurement info."""
    return encode_info(evoked.info)


def _build_evoked(fif: np.ndarray, data: np.ndarray, times: np.ndarray, nave: float) -> mne.Evoked:
    evoked = mne.EvokedArray(data, decode_info(fif), nave=nave, verbose="error")
    return evoked.shift_time(times[0], relative=False)


def _build_problem(
    evoked: mne.Evoked,
    samples: np.ndarray,
    whitener: Whitener,
    gain: StoredGain,
    space: SolutionSpace,
    source_model: SourceModel,
    noise_level: float,
) -> WhitenedProblem:
    forward = StoredForward(evoked.info, whitener, decode_gain(gain), space, source_model, gain)
    return WhitenedProblem(forward, evoked, samples, noise_level)


def _build_source_model(
    centres: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    areas: np.ndarray | None,
    weights: np.ndarray | None = None,
) -> SourceModel:
    attributes = {} if areas is None else {AREA: areas}
    return replace(
        SourceModel.from_members(centres, starts, members, attributes), prior_weights=weights
    )


# Only uniform bases are stored, as `SourceModel.from_members` builds them.
_COMPONENT_FIELDS_1: dict[str, Any] = {
    "centres": "centres",
    "starts": lambda model: model.basis.indptr.astype(np.int64),
    "members": lambda model: model.basis.indices.astype(np.int64),
    "areas": lambda model: model.attributes.get(AREA),
}
_SOURCE_FIELDS_1: dict[str, Any] = {
    name: name
    for name in (
        *("pos", "probability", "energy", "orientation", "times", "moment", "moment_draws"),
        *("goodness", "locations", "mass", "volumes", "area_draws"),
    )
}
_SOURCE_FIELDS = _SOURCE_FIELDS_1 | {
    "moment_draws": lambda source: None if source.waveform else source.moment_draws,
    **{name: name for name in ("filters", "membership", "waveform")},
}


def _build_source(*values: Any) -> Source:
    """A source with a waveform does not store the draws that follow from it."""
    source = Source(**dict(zip(_SOURCE_FIELDS, values, strict=True)))
    return source._with_waveform(source.waveform) if source.waveform else source


POSTERIOR_RECORD = Record(
    "Posterior",
    {
        "settings": "settings",
        "problem": "_problem",
        "fits": "_fits",
        "found": "_source_list",
        "found_by_window": "_window_source_lists",
    },
)
RECORDS: dict[type, Record] = {
    mne.Evoked: Record(
        "Evoked",
        {"info": _serialize_info, "data": "data", "times": "times", "nave": "nave"},
        _build_evoked,
    ),
    WhitenedProblem: Record(
        "Problem",
        {
            "evoked": "evoked",
            "samples": "samples",
            "whitener": "forward.whitener",
            "gain": "forward.stored_gain",
            "space": "forward.space",
            "components": "forward.source_model",
            "noise_level": "noise_level",
        },
        _build_problem,
    ),
    QuantizedBlocks: Record(
        "QuantizedGain",
        {name: name for name in ("norms", "basis", "codes", "refined_indices", "refinements")},
    ),
    GainLink: Record("GainLink", {name: name for name in ("path", "shape", "fingerprint")}),
    SourceModel: Record(
        "WeightedComponents",
        _COMPONENT_FIELDS_1 | {"weights": "prior_weights"},
        _build_source_model,
    ),
    Whitener: Record("Whitener", {"matrix": "matrix", "projector": "projector", "ranks": "ranks"}),
    SolutionSpace: SPACE_RECORD,
    WindowFit: Record(
        "WindowFit",
        {
            "samples": "samples",
            "noise": "noise",
            "visited": "visited",
            "alpha": "alpha",
            "beta": "beta",
            "draws": "draws",
            "diagnostics": "diagnostics",
            "patches": "patches",
            "point_fractions": "point_fractions",
        },
        optional=("patches", "point_fractions"),
    ),
    Patch: Record(
        "Patch", {name: name for name in ("locations", "membership", "amplitudes", "moments")}
    ),
    WindowNoise: Record(
        "InferredNoise",
        {
            "transform": "transform",
            "components": "components",
            "sample_variances": "sample_variances",
            "level": "level",
            "model_error": "model_error",
            "distributed_variance": "distributed_variance",
            "distributed_fraction": "distributed_fraction",
            "discounted_channels": "discounted_channels",
        },
    ),
    Draws: Record(
        "Draws", {"counts": "counts", "locations": "locations", "variances": "variances"}
    ),
    Diagnostics: Record(
        "Diagnostics", {"rhat": "rhat", "ess": "ess", "converged": "converged", "traces": "traces"}
    ),
    SourceList: Record(
        "SourceList", {"sources": "sources", "n_sources_probability": "n_sources_probability"}
    ),
    Source: Record("FilteredSource", _SOURCE_FIELDS, _build_source, ("membership", "waveform")),
    Waveform: Record(
        "Waveform",
        {
            "times": "times",
            "start": "start",
            "stop": "stop",
            "model": "_model",
            "weights": "_weights",
        },
    ),
    WaveformModel: Record(
        "WaveformModel",
        {
            name: name
            for name in (
                *("estimates", "noise_factors", "noise_dofs", "residual_factors", "scales"),
                *("leakage", "log_gain_std", "seed"),
            )
        },
    ),
}
# Version 1 has no inferred variance components, and a second transform that no result needs.
_NOISE_RECORD_1 = Record(
    "WindowNoise", {name: name for name in ("transform", "components", "sample_variances", "level")}
)
POSTERIOR_FORMAT = RecordFormat(
    "sourceimg-posterior",
    FORMAT_VERSION,
    "posterior",
    "Posterior.save",
    RECORDS,
    {
        WindowNoise: (_NOISE_RECORD_1,),
        Source: (Record("Source", _SOURCE_FIELDS_1),),
        SourceModel: (Record("Components", _COMPONENT_FIELDS_1, _build_source_model),),
    },
)


def write_posterior_group(file: h5py.File, name: str, posterior: Any) -> None:
    """Write a `Posterior` as the group ``name``."""
    problem = encode_gain(posterior._problem, posterior._fits)
    POSTERIOR_FORMAT.write_record(
        file, name, POSTERIOR_RECORD, replace(posterior, _problem=problem)
    )


def write_posterior(
    posterior: Any, path: str | Path, overwrite: bool = False, forward_path: Path | None = None
) -> None:
    """Write a `Posterior`, with its gain or with a link to the forward file that it came from."""
    if forward_path:
        posterior = replace(posterior, _problem=link_gain(posterior._problem, forward_path))
    with POSTERIOR_FORMAT.create_file(path, overwrite) as file:
        write_posterior_group(file, ROOT_NAME, posterior)
