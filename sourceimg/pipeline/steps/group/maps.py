"""The steps on maps: morph to the template, average, extract label time courses, and test."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import h5py
import mne
import numpy as np

from ...._utils.files.hdf5 import create_hdf5
from ...._utils.files.tsv import write_tsv
from ...._utils.warnings import StatisticsWarning
from ....analysis.group.design import make_design
from ....head.anatomy.morph import get_template_source_space, make_template_estimate
from ....head.anatomy.region_names import name_positions
from ....head.anatomy.source_space import get_source_positions
from ....head.anatomy.subject import Anatomy
from ....inverse.localization import DEFAULT_LAMBDA2
from ....inverse.options import MethodOptions
from ....inverse.problem import make_problem
from ....inverse.registry import get_method
from ...config.group import GroupConfig, Participants
from ...engine.cache import CacheEntry
from ..estimate_files import get_map_filename, read_map, save_estimate
from ..head import read_head
from ..inverse import Response, Row
from ..sensor_data import read_sensors

_STATISTIC_FILE = "_statistic.h5"
TIME_COURSES_FILE = "_courses.h5"
_SIGNIFICANCE_LEVEL = 0.05
_MAX_TRIAL_COUNT_RATIO = 1.1
_LABEL_COLUMNS = ["subject", "condition", "method", "label", "time_ms", "value"]
_CLUSTER_COLUMNS = ["cluster", "p", "tmin_ms", "tmax_ms", "n_locations", "peak_t", "peak_ms"]
_CLUSTER_COLUMNS += ["mni_x_mm", "mni_y_mm", "mni_z_mm", "anatomical_name"]


@dataclass(frozen=True)
class MorphMetadata:
    """The result of `morph_response`.

    ``kind`` is that of the template's source space. ``weights`` is None for a condition, and empty
    for a stored difference. ``trial_counts`` has the conditions that the response is made of.
    """

    kind: str
    weights: dict[str, float] | None
    trial_counts: dict[str, float]
    lambda2: list[float]  # the distinct values of the linear methods


@dataclass(frozen=True)
class LabelMetadata:
    """The result of `extract_label_time_courses`: the label names, in the stored order."""

    labels: list[str]


@dataclass(frozen=True)
class ClusterTestMetadata:
    """The result of `run_map_test`: all p-values, and the rows of the first three clusters."""

    p_values: list[float]
    strongest: list[Row]
    term_definition: str


@dataclass(frozen=True)
class MapStatistic:
    """How to compute the per-subject values that the group tests; see `GroupConfig`."""

    compare: str
    method: str


@dataclass(frozen=True)
class GroupResponse:
    """One response's morphed entries by subject, and the methods that all of them have."""

    condition: str
    window: str
    entries: dict[str, CacheEntry[MorphMetadata]]
    methods: list[str]


def morph_response(
    directory: Path,
    n_jobs: int,
    response: Response,
    maps: dict[str, CacheEntry],
    linear_options: dict[str, MethodOptions],
    statistic: MapStatistic | None,
) -> MorphMetadata:
    """Step: morph one subject's maps of a response, and the values of ``statistic``.

    ``linear_options`` has the linear methods, which are computed again in comparable units.
    """
    morph, data = read_head(response.head).morph, read_sensors(response.sensors)
    estimators = {
        name: _make_estimator(response, name, options) for name, options in linear_options.items()
    }
    for method, entry in maps.items():
        stc = estimators[method](response.name) if method in estimators else read_map(entry, method)
        _save_template_map(directory, method, morph.matrix @ stc.data, morph.src, stc)
    if statistic is not None:
        values = _compute_statistic(response, estimators[statistic.method], statistic.compare)
        morphed = morph.matrix @ values.reshape(len(values), -1)
        with create_hdf5(directory / _STATISTIC_FILE) as file:
            file["values"] = morphed.reshape(-1, *values.shape[1:]).astype(np.float32)
    weights = data.contrasts.get(response.name)
    names = [response.name] if weights is None else weights
    lambda2 = {_get_lambda2(options) for options in linear_options.values()}
    counts = {name: data.naves[name] for name in names}
    return MorphMetadata(morph.src.kind, weights, counts, sorted(lambda2))


def _get_lambda2(options: MethodOptions) -> float:
    return options.method_options["lambda2"] or DEFAULT_LAMBDA2


def _make_estimator(response: Response, name: str, options: MethodOptions) -> Callable[..., Any]:
    """Return a function from a response's name to its estimate, with one linear operator.

    Its regularisation is fixed, and a noise-normalised map is relative to the noise of one trial.
    The channels and the covariance are checked on the subject's first response.
    """
    data, method = read_sensors(response.sensors), get_method(name)
    inputs = replace(response, name=next(iter(data.averages))).read_inputs()
    problem = make_problem(
        inputs.evoked, inputs.forward, inputs.noise_cov, **options.problem_options
    )
    settings = options.method_options | {"lambda2": _get_lambda2(options)}
    operator = resolve_name(str(method.operator_function))(problem.forward, **settings)
    scale = np.sqrt(problem.evoked.nave) if method.is_noise_normalized else 1

    def estimate_sources(key: str, pick_ori: str | None = None) -> Any:
        return operator.apply(data.get_evoked(key).crop(*problem.times[[0, -1]]), pick_ori) / scale

    return estimate_sources


def _compute_statistic(
    response: Response, estimate_sources: Callable[..., Any], compare: str
) -> np.ndarray:
    name, data = response.name, read_sensors(response.sensors)
    if compare == "currents":
        axes = read_head(response.head).forward["mri_head_t"]["trans"][:3, :3]
        return (axes / np.linalg.norm(axes, axis=0)).T @ estimate_sources(name, "vector").data
    if not (weights := data.contrasts.get(name, {name: 1.0})):
        raise ValueError(
            f"{name!r} is stored as a difference, so its conditions' magnitudes are unknown; "
            'define it in [contrasts], or set compare = "currents".'
        )
    counts = [data.naves[condition] for condition in weights]
    if max(counts) > _MAX_TRIAL_COUNT_RATIO * min(counts):
        warnings.warn(
            f"The conditions of {name} have {min(counts):g} to {max(counts):g} trials, which "
            'biases the difference of their magnitudes; compare = "currents" has no such bias.',
            StatisticsWarning,
            stacklevel=2,
        )
    return np.sum([weight * estimate_sources(key).data for key, weight in weights.items()], axis=0)


def _save_template_map(
    directory: Path, name: str, values: np.ndarray, src: mne.SourceSpaces, reference: Any
) -> None:
    """Save ``values`` on the template, at the times of the source estimate ``reference``."""
    stc = make_template_estimate(values, src, reference.tmin, reference.tstep)
    save_estimate(stc, directory / get_map_filename(name))


def get_template_space(*responses: GroupResponse) -> mne.SourceSpaces:
    """Return the template source space that all subjects were morphed to."""
    kinds = {entry.metadata.kind for response in responses for entry in response.entries.values()}
    if len(kinds) > 1:
        raise ValueError(
            "The subjects mix surface and volume source spaces; set the same kind of spacing in "
            "[head] for all of them."
        )
    return get_template_source_space(*kinds)


def _read_reference(response: GroupResponse) -> Any:
    """Return the first subject's first map, whose samples the group's results have."""
    return read_map(next(iter(response.entries.values())), response.methods[0])


def _iter_values(response: GroupResponse, method: str | None) -> Iterator[np.ndarray]:
    """Yield each subject's map, or without a ``method`` its statistic, on common samples."""
    reference = _read_reference(response)
    times = reference.times
    for subject, entry in response.entries.items():
        stc = read_map(entry, method or response.methods[0])
        if np.abs(stc.times[[0, -1]] - times[[0, -1]]).max() > max(stc.tstep, reference.tstep):
            raise ValueError(
                f"The window of {subject}, {stc.times[0]:.3f} to {stc.times[-1]:.3f} s, differs "
                "from the first subject's; set tmin and tmax within the epochs of all subjects."
            )
        data = stc.data
        if method is None:
            with h5py.File(entry.directory / _STATISTIC_FILE) as file:
                data = file["values"][()]
        if len(stc.times) != len(times) or not np.allclose(stc.times, times, atol=1e-6):
            data = data @ [np.interp(times, stc.times, unit) for unit in np.eye(len(stc.times))]
        yield data


def average_maps(directory: Path, n_jobs: int, response: GroupResponse) -> None:
    """Step: average the maps of one response over subjects, with equal weights."""
    src, reference = get_template_space(response), _read_reference(response)
    for method in response.methods:
        total: Any = sum(_iter_values(response, method))
        _save_template_map(directory, method, total / len(response.entries), src, reference)


def extract_label_time_courses(
    directory: Path, n_jobs: int, responses: dict[str, GroupResponse]
) -> LabelMetadata:
    """Step: write each subject's mean magnitude in each label, for every response and method."""
    labels = Anatomy.template().regions(get_template_space(*responses.values()))
    labels = {name: indices for name, indices in labels.items() if len(indices)}

    def iter_rows(file: h5py.File) -> Iterator[Row]:
        for index, response in enumerate(responses.values()):
            times = _read_reference(response).times
            times_ms, prefix = (1e3 * times).tolist(), {"window": response.window}
            for method in response.methods:
                # Signed currents would cancel between the walls of a sulcus.
                means = [
                    [np.abs(values[indices]).mean(axis=0) for indices in labels.values()]
                    for values in _iter_values(response, method)
                ]
                file[f"{index}/{method}/values"], file[f"{index}/{method}/times"] = means, times
                for subject, subject_means in zip(response.entries, means, strict=True):
                    for label, time_course in zip(labels, subject_means, strict=True):
                        for sample in zip(times_ms, time_course.tolist(), strict=True):
                            row = subject, response.condition, method, label, *sample
                            yield dict(zip(_LABEL_COLUMNS, row, strict=True), **prefix)

    columns = _LABEL_COLUMNS + ["window"] * any(item.window for item in responses.values())
    with create_hdf5(directory / TIME_COURSES_FILE) as file:
        write_tsv(directory / "labels.tsv", iter_rows(file), columns)
    return LabelMetadata(list(labels))


def run_map_test(
    directory: Path,
    n_jobs: int,
    response: GroupResponse,
    config: GroupConfig,
    participants: Participants,
    term: str,
) -> ClusterTestMetadata:
    """Step: run the cluster test of one term of the design, on a response's statistic."""
    from ....analysis.group import cluster_test

    src, reference = get_template_space(response), _read_reference(response)
    design = make_design(list(response.entries), **vars(participants))
    model = design.matrix, list(design.terms).index(term)
    values = cluster_test.remove_other_terms(np.array([*_iter_values(response, None)]), *model)
    positions = get_source_positions(src)  # the template's MRI frame is MNI space
    adjacency = mne.spatial_src_adjacency(src, verbose="error")
    if config.compare == "currents":
        values = cluster_test.project_on_principal_axes(values, adjacency, positions)
    options = config.model_dump(include={"threshold", "permutations", "rng"})
    result = cluster_test.run_cluster_test(values, adjacency, *model, **options)

    n_permutations = min(2 ** (len(values) - 1), config.permutations)
    if 1 / n_permutations > _SIGNIFICANCE_LEVEL:
        warnings.warn(
            f"With {len(values)} subjects and {n_permutations} sign-flip permutations, the "
            f"smallest attainable p-value is {1 / n_permutations:.3g}.",
            StatisticsWarning,
            stacklevel=2,
        )
    _save_template_map(directory, "t", result.t, src, reference)
    _save_template_map(directory, "clusters", result.cluster_ids, src, reference)
    rows, peaks, times_ms = [], [], 1e3 * reference.times
    for index, (locations, samples) in enumerate(find_cluster_members(result.cluster_ids)):
        peak_index = np.abs(result.t[locations, samples]).argmax()
        location, sample = locations[peak_index], samples[peak_index]
        extent = times_ms[samples.min()], times_ms[samples.max()], len(set(locations))
        peak = result.t[location, sample], times_ms[sample], *1e3 * positions[location]
        row = index + 1, result.p_values[index], *extent, *peak
        rows.append(dict(zip(_CLUSTER_COLUMNS, row, strict=False)))
        peaks.append(location)
    if rows:
        names = name_positions(
            Anatomy.template(), positions[peaks], on_cortex=src.kind == "surface"
        )
        for cluster, region in zip(rows, names, strict=True):
            cluster["anatomical_name"] = region.name
    write_tsv(directory / "clusters.tsv", rows, _CLUSTER_COLUMNS)
    return ClusterTestMetadata(result.p_values.tolist(), rows[:3], design.terms[term])


def find_cluster_members(cluster_ids: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Return the location and sample indices of each cluster, in the order of the ids."""
    from scipy.ndimage import value_indices

    members = value_indices(cluster_ids.astype(int), ignore_value=0)
    return [members[cluster_id] for cluster_id in sorted(members)]
