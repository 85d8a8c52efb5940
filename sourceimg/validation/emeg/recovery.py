"""The ``recovery`` scenario: sparse recovery conditions under grid refinement (thesis 5.4.6)."""

from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import mne
import numpy as np
from matplotlib.figure import Figure

from ..._utils.parallel import thread_pool
from ...bayes.recovery.basis_pursuit import is_recovered
from ...bayes.recovery.conditions import RecoveryConditions
from ...bayes.recovery.probabilities import Proportion
from ...bayes.recovery.uniform import coherence, rip_bounds
from ...head.anatomy.fsaverage import TEMPLATE_SUBJECT
from ...head.bem.forward import template_forward
from ...pipeline.engine.cache import CacheEntry, Step
from ...pipeline.engine.hashing import FileHashes
from ...sensors.file_readers import read_forward
from ..outcome import Outcome, TableRow
from .batches import open_scheduler, run_steps
from .oriented_gain import MATRICES, OrientedGain
from .setup import make_thesis_info
from .thesis_tables import COHERENCES, PROBABILITIES, SIZES

QUICK_CASE_COUNT, FULL_CASE_COUNT = 100, 1000
QUICK_SIZES = (62, 250, 1000)
# As in the thesis, block conditions are evaluated up to this number of locations.
MAX_BLOCK_LOCATIONS = 1000
RIP_LIMIT = 4 / np.sqrt(41)
_FORWARD_FILE = "head-fwd.fif"


def _write_forward(directory: Path, n_jobs: int, path: Path | None) -> None:
    if path:
        forward = read_forward(path)
    else:
        info = make_thesis_info()
        forward = template_forward(info, trans=TEMPLATE_SUBJECT, n_locations=SIZES[-1])
    mne.write_forward_solution(directory / _FORWARD_FILE, forward, verbose="error")


@lru_cache(maxsize=1)
def _read_gain(head: CacheEntry) -> OrientedGain:
    return OrientedGain.from_forward(read_forward(head.directory / _FORWARD_FILE), SIZES[-1])


def _compute_uniform_conditions(gain: OrientedGain, modality: str, size: int) -> TableRow:
    fixed = gain.get_matrix(modality, size)
    row = {"1-mutual": 1 - coherence(fixed).mutual, "1-delta2": 1 - rip_bounds(fixed, 2)[0]}
    if gain.is_free:
        free = coherence(gain.get_matrix(modality, size, free=True))
        row |= {"block": free.block, "1-sub": 1 - free.sub, "BlkCoh": free.guaranteed}
    return {"sensors": modality, "locations": size} | row


def _evaluate_conditions(
    directory: Path,
    n_jobs: int,
    head: CacheEntry,
    modality: str,
    size: int,
    n_cases: int,
    seed: int,
) -> dict[str, Any]:
    gain, rows = _read_gain(head), []
    kinds = [(2, False), (3, False)] + [(2, True)] * (gain.is_free and size <= MAX_BLOCK_LOCATIONS)
    with thread_pool(1):  # steps already run in parallel
        for (n_sources, free), matrix in product(kinds, MATRICES):
            proportions = gain.estimate_probabilities(
                modality, size, matrix, n_sources, free=free, n_cases=n_cases, seed=seed
            )
            rows += [
                {"condition": name, "sources": n_sources, "matrix": matrix, "sensors": modality}
                | {"locations": size, "held": proportion.n_successes, "cases": proportion.n_cases}
                for name, proportion in proportions.items()
            ]
        return {"rows": rows, "uniform": _compute_uniform_conditions(gain, modality, size)}


def _compare_with_basis_pursuit(
    directory: Path,
    n_jobs: int,
    head: CacheEntry,
    modality: str,
    size: int,
    n_cases: int,
    seed: int,
) -> dict[str, Any]:
    """Compare (FuB) with basis pursuit for random signed sources, from 1 to rank / 2 of them."""
    gain, rng = _read_gain(head).get_matrix(modality, size)[..., 0], np.random.default_rng(seed)
    conditions, outcomes = RecoveryConditions(gain), []
    with thread_pool(1):
        for count in np.geomspace(1, conditions.rank / 2, n_cases).round().clip(1).astype(int):
            support, sources = rng.choice(size, count, replace=False), np.zeros(size)
            sources[support] = rng.uniform(0.5, 2, count) * rng.choice([-1, 1], count)
            holds = conditions.fuchs_b(support, sources[support])
            outcomes.append([holds, is_recovered(gain, sources)])
    return {"outcomes": outcomes}


# By condition, number of sources, matrix and sensors, and then by the number of locations.
Curves = dict[tuple[str, int, str, str], dict[int, Proportion]]


def _add_tables(outcome: Outcome, curves: Curves, uniform: list[TableRow]) -> None:
    def append_reference(text: str, reference: float | None, format_spec: str) -> str:
        return text if reference is None else f"{text} ({reference:{format_spec}})"

    for row in uniform:
        row_key = row["sensors"], str(row["locations"])
        cells = {
            name: append_reference(f"{value:.2g}", COHERENCES.get((name, *row_key)), ".2g")
            for name, value in row.items()
            if isinstance(value, float)
        }
        outcome.add_row("Coherence and restricted isometry", row | cells)
    for name, n_sources in dict.fromkeys(key[:2] for key in curves):
        rows: dict[tuple[str, int], TableRow] = {}
        for (*condition, matrix, sensors), curve in curves.items():
            for size, proportion in curve.items() if condition == [name, n_sources] else ():
                reference = PROBABILITIES.get((name, str(n_sources), matrix, sensors, str(size)))
                row = rows.setdefault((matrix, size), {"matrix": matrix, "locations": size})
                row[sensors] = append_reference(str(proportion), reference, ".3f")
        # As in the thesis, the stronger conditions are omitted for three sources.
        if n_sources == 2 or name in ("FuB", "SSC+"):
            outcome.tables[f"({name}) for {n_sources} sources"] = [rows[k] for k in sorted(rows)]


def _add_checks(
    outcome: Outcome, curves: Curves, uniform: list[TableRow], modalities: list[str]
) -> None:
    def get_probabilities(name: str, matrix: str, sensors: str) -> np.ndarray:
        return np.array([point.value for point in curves[name, 2, matrix, sensors].values()])

    min_delta = min(1 - row["1-delta2"] for row in uniform)
    outcome.add_check("(RIP) never holds: minimum δ₂", min_delta, at_least=RIP_LIMIT)
    for sensors in modalities:
        unnormalised = get_probabilities("FuB", "A", sensors)
        normalised = get_probabilities("FuB", "A#", sensors)
        gap = normalised[-1] - get_probabilities("FuA", "A#", sensors)[-1]
        outcome.add_check(f"{sensors}: (FuB) minus (FuA), on the finest grid", gap, at_least=0.1)
        gain = np.mean(normalised - unnormalised)
        outcome.add_check(f"{sensors}: mean gain in (FuB) by normalising", gain, at_least=0)
        loss = unnormalised[0] - unnormalised[-1]
        outcome.add_check(f"{sensors}: loss in (FuB) on the finest grid", loss, at_least=0)
    if "EMEG" in modalities:
        *single, both = (get_probabilities("FuB", "A", sensors) for sensors in modalities)
        # Adding sensors cannot turn a success into a failure, so require a clear gain.
        if single_failures := np.sum(1 - np.max(single, axis=0)):
            check_name = "EMEG's failures of (FuB) over those of the better of EEG and MEG"
            outcome.add_check(check_name, np.sum(1 - both) / single_failures, at_most=0.9)


def _plot_probabilities(curves: Curves, modalities: list[str]) -> Figure:
    figure = Figure((3.6 * len(modalities) + 1, 6), layout="constrained")
    axes = figure.subplots(2, len(modalities), sharex=True, sharey=True, squeeze=False)
    for (name, n_sources, matrix, sensors), curve in curves.items():
        if n_sources == 2 and name not in ("BlkTr", "BlkFuA"):
            panel = axes[list(MATRICES).index(matrix), modalities.index(sensors)]
            values = [proportion.value for proportion in curve.values()]
            panel.semilogx(list(curve), values, ".-", label=name)
            limits = np.transpose([proportion.interval() for proportion in curve.values()])
            panel.fill_between(list(curve), *limits, alpha=0.2)
            panel.set_title(f"{sensors}, normalised" if MATRICES[matrix] else sensors)
    figure.supxlabel("Locations")
    figure.supylabel("Probability that the condition holds for two sources")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def run(outcome: Outcome) -> None:
    """Reproduce Tables A.3 to A.19 for one head."""
    settings, path = outcome.settings, outcome.settings.forward
    n_cases = settings.cases or (FULL_CASE_COUNT if settings.full else QUICK_CASE_COUNT)
    with open_scheduler(settings) as scheduler:
        inputs = FileHashes().hash_files([path] if path else [])
        (head,) = run_steps(scheduler, [Step("Head model", _write_forward, (path,), inputs)])
        modalities, count = list(_read_gain(head).gains), len(_read_gain(head).positions)
        sizes = sorted({min(size, count) for size in (SIZES if settings.full else QUICK_SIZES)})
        steps = []
        for modality, size in product(modalities, sizes):
            arguments = head, modality, size, n_cases, settings.rng
            steps.append(Step(f"{modality}, {size:,} locations", _evaluate_conditions, arguments))
        n_pursuits = min(n_cases, 100 if settings.full else 20)
        arguments = head, modalities[0], min(500, count), n_pursuits, settings.rng
        steps.append(Step("Basis pursuit", _compare_with_basis_pursuit, arguments))
        *results, pursuit = (entry.metadata for entry in run_steps(scheduler, steps))

    outcome.cases = [row for result in results for row in result["rows"]]
    uniform = [result["uniform"] for result in results]
    curves: Curves = {}
    for row in outcome.cases:
        key = row["condition"], row["sources"], row["matrix"], row["sensors"]
        curves.setdefault(key, {})[row["locations"]] = Proportion(row["held"], row["cases"])
    holds, recovered = np.transpose(pursuit["outcomes"])
    channels = [f"{len(gain)} {name}" for name, gain in _read_gain(head).gains.items()][:2]
    outcome.notes += [
        f"{' and '.join(channels)} channels, {n_cases:,} cases a cell. A# has normalised columns.",
        "Cells hold the probability, its 95% interval and, in brackets, the thesis's figure for "
        "its three-compartment head with 74 electrodes and 273 gradiometers.",
        f"Basis pursuit recovered {recovered.sum()} of {len(recovered)} further cases.",
    ]
    _add_tables(outcome, curves, uniform)
    n_differences = sum(holds != recovered)
    outcome.add_check("cases where (FuB) and basis pursuit differ", n_differences, at_most=0)
    if count > len(_read_gain(head).gains[modalities[0]]):  # or else all sources are recovered
        check_name = "minimum of basis pursuit's success and failure counts"
        outcome.add_check(check_name, min(recovered.sum(), (~recovered).sum()), at_least=1)
    _add_checks(outcome, curves, uniform, modalities)
    outcome.figures["probabilities"] = _plot_probabilities(curves, modalities)
