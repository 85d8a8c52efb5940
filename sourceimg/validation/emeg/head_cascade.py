"""The ``head-cascade`` scenario: the effects of simplifying the head model (thesis 5.4.6)."""

from functools import lru_cache
from itertools import batched, product
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..._utils.parallel import thread_pool
from ...bayes.recovery.probabilities import Proportion
from ...head import fem
from ...head.anatomy.source_space import get_source_positions
from ...head.anatomy.subject import Anatomy
from ...head.channels import get_channel_positions
from ...head.fem.anatomy_meshes import template_mesh
from ...head.fem.mesh.cut import MeshCut
from ...head.forward import transform_to_head
from ...pipeline.engine.cache import CacheEntry, Step
from ...sensors.file_readers import read_forward
from ...viz.figures.mesh import plot_mesh_cut
from ..metrics import compute_field_errors
from ..outcome import Outcome, TableRow
from .batches import open_scheduler, run_steps
from .cascade_heads import ELLIPSOIDS, HEADS, make_cascade_head
from .cases import HBM_METHODS, score_methods, simulate_case
from .fem_forwards import make_fem_forwards
from .oriented_gain import MATRICES, OrientedGain
from .results import compute_half_width
from .setup import StudySetup, get_template_anatomy, make_thesis_info, split_forward
from .thesis_tables import CASCADE, MODALITIES

# The element size, the numbers of localization and recovery cases, and the methods.
QUICK = 0.003, 40, 100, ("dipole scan",)
FULL = 0.002, 100, 1000, ("dipole scan", "HBM-NM")
N_SHARED, N_RECOVERY = 4000, 1000
REFERENCE_HEAD = "HM1"
_BATCH_SIZE = 20
_SOURCE_SPACE_FILE, _FORWARD_FILE, _CUT_FILE = "shared-src.fif", "head-fwd.fif", "cut.npz"


def _write_source_space(directory: Path, n_jobs: int, step: float) -> None:
    src = fem.fem_sources(template_mesh(step=step), Anatomy.template(), n_locations=N_SHARED)
    src.save(directory / _SOURCE_SPACE_FILE, verbose="error")


def _solve_head(
    directory: Path, n_jobs: int, name: str, step: float, sources: CacheEntry
) -> dict[str, Any]:
    info, anatomy = make_thesis_info(), get_template_anatomy()
    src = mne.read_source_spaces(sources.directory / _SOURCE_SPACE_FILE, verbose="error")
    positions = get_source_positions(transform_to_head(src, anatomy.mri_head_t))
    mesh, tensors = make_cascade_head(name, anatomy, positions, step)
    (forward,) = make_fem_forwards(info, mesh, [src], tensors, n_jobs)
    mne.write_forward_solution(directory / _FORWARD_FILE, forward, verbose="error")

    electrodes = get_channel_positions(info, mne.pick_types(info, eeg=True))
    # The template's elements are aligned with the MRI axes, so cut along those.
    to_head = np.eye(4) if name in ELLIPSOIDS else anatomy.mri_head_t["trans"]
    aligned_mesh = mesh.apply_transform(np.linalg.inv(to_head))
    MeshCut.from_mesh(aligned_mesh, to_head, positions, electrodes).save(directory / _CUT_FILE)
    venant_fraction = fem.VenantRule(mesh).is_admissible(positions).mean()
    return {"nodes": len(mesh.points), "venant": venant_fraction}


@lru_cache(maxsize=1)
def _read_setup(head: CacheEntry, reference: CacheEntry) -> StudySetup:
    """Invert in ``head``, and simulate in ``reference`` on other locations."""
    inversion, _ = split_forward(read_forward(head.directory / _FORWARD_FILE))
    _, truth = split_forward(read_forward(reference.directory / _FORWARD_FILE))
    return StudySetup.from_forwards(inversion, truth)


def _localize_cases(
    directory: Path,
    n_jobs: int,
    head: CacheEntry,
    reference: CacheEntry,
    cases: list[int],
    methods: tuple,
    seed: int,
) -> dict[str, list[TableRow]]:
    setup, rows = _read_setup(head, reference), []
    with thread_pool(1):  # steps already run in parallel
        for number in cases:
            rng = np.random.default_rng([seed, number])
            case = simulate_case(setup, 1, rng)
            for modality, names in setup.modalities.items():
                for method, errors in score_methods(setup, case.pick(names), methods, rng).items():
                    rows.append({"sensors": modality, "case": number, "method": method} | errors)
    return {"rows": rows}


def _compare_lead_fields(
    directory: Path, n_jobs: int, head: CacheEntry, reference: CacheEntry, n_cases: int, seed: int
) -> dict[str, Any]:
    forwards = (read_forward(entry.directory / _FORWARD_FILE) for entry in (head, reference))
    gains = [OrientedGain.from_forward(forward, N_SHARED) for forward in forwards]
    fields, success_counts = {}, {}
    for modality in ("EEG", "MEG"):
        # Stack a location's three orientations, so that MEG's weak radial field has little weight.
        pair = (gain.gains[modality].swapaxes(1, 2).reshape(-1, N_SHARED) for gain in gains)
        rdm, magnitude_errors = compute_field_errors(*pair)
        fields[f"{modality} RDM"], fields[f"{modality} RDM, 95%"] = np.quantile(rdm, [0.5, 0.95])
        fields[f"{modality} size error"] = np.median(magnitude_errors)
    with thread_pool(1):
        for matrix, modality in product(MATRICES, gains[0].gains):
            probabilities = gains[0].estimate_probabilities(
                modality, N_RECOVERY, matrix, 2, n_cases=n_cases, seed=seed
            )
            success_counts[f"{matrix} {modality}"] = probabilities["FuB"].n_successes
    return {"fields": fields, "held": success_counts}


def _get_localization_errors(outcome: Outcome, head: str, sensors: str, method: str) -> np.ndarray:
    query = {"head": head, "sensors": sensors, "method": method}.items()
    return np.array([row["dle"] for row in outcome.cases if query <= row.items()])


def _add_tables(outcome: Outcome, compared: dict[str, Any], methods: tuple, n_pairs: int) -> None:
    for name in [name for name in HEADS if name != REFERENCE_HEAD]:
        title = f"Lead fields against {REFERENCE_HEAD}: medians over the locations"
        outcome.add_row(title, {"head": name} | compared[name]["fields"])
    for method, name in product(methods, HEADS):
        errors = {key: _get_localization_errors(outcome, name, key, method) for key in MODALITIES}
        cells = {key: f"{e.mean():.1f} ± {compute_half_width(e):.1f}" for key, e in errors.items()}
        title = f"DLE in mm of {method}, for dipoles simulated in {REFERENCE_HEAD}"
        outcome.add_row(title, {"head": name} | cells)
    for matrix, name in product(MATRICES, HEADS):
        cells = {
            sensors: f"{Proportion(compared[name]['held'][f'{matrix} {sensors}'], n_pairs)} "
            f"({CASCADE[matrix, sensors, name]:.3f})"
            for sensors in MODALITIES
        }
        title = f"(FuB) for 2 sources among {N_RECOVERY:,} locations"
        outcome.add_row(title, {"matrix": matrix, "head": name} | cells)


def _add_checks(outcome: Outcome, compared: dict[str, Any], methods: tuple, n_pairs: int) -> None:
    for sensors in ("EEG", "MEG"):
        rdm = {name: result["fields"][f"{sensors} RDM"] for name, result in compared.items()}
        for simple, fine in (("HM4", "HM3"), ("HM5", "HM4")):
            check_name = f"{sensors}: RDM of {simple} over that of {fine}"
            outcome.add_check(check_name, rdm[simple] / rdm[fine], at_least=1)
    change = abs(compared["HM2"]["fields"]["MEG RDM"] - compared["HM3"]["fields"]["MEG RDM"])
    outcome.add_check("MEG: change in RDM by the skull's layers", change, at_most=0.01)
    for method in methods:
        loss = _get_localization_errors(outcome, "HM6", "EEG", method)
        loss -= _get_localization_errors(outcome, REFERENCE_HEAD, "EEG", method)
        check_name = f"EEG, {method}: DLE of HM6 minus that of {REFERENCE_HEAD}"
        outcome.add_check(check_name, loss.mean(), at_least=0)
    counts = {name: result["held"] for name, result in compared.items()}
    changes = [abs(counts["HM2"][key] - counts["HM3"][key]) for key in counts[REFERENCE_HEAD]]
    change = np.mean(changes) / n_pairs
    outcome.add_check("mean change in (FuB) by the skull's layers", change, at_most=0.05)
    gain = min(row["A EMEG"] - max(row["A EEG"], row["A MEG"]) for row in counts.values()) / n_pairs
    outcome.add_check("minimum gain in (FuB) of EMEG over EEG and MEG", gain, at_least=0.05)


def run(outcome: Outcome) -> None:
    """Solve six heads on shared locations, and compare each with the most realistic."""
    settings, seed = outcome.settings, outcome.settings.rng
    step, n_cases, n_pairs, methods = FULL if settings.full else QUICK
    n_cases = settings.cases or n_cases
    batches = [list(batch) for batch in batched(range(n_cases), _BATCH_SIZE, strict=False)]
    with open_scheduler(settings) as scheduler:

        def run_per_head(title: str, function: Any, arguments: Any) -> dict[str, CacheEntry]:
            steps = [Step(f"{name}: {title}", function, arguments(name)) for name in HEADS]
            return dict(zip(HEADS, run_steps(scheduler, steps), strict=True))

        (sources,) = run_steps(scheduler, [Step("Shared locations", _write_source_space, (step,))])
        heads = run_per_head("lead field", _solve_head, lambda name: (name, step, sources))
        pairs = {name: (head, heads[REFERENCE_HEAD]) for name, head in heads.items()}
        entries = run_per_head(
            "recovery", _compare_lead_fields, lambda name: (*pairs[name], n_pairs, seed)
        )
        tasks, steps = list(product(HEADS, batches)), []
        for name, cases in tasks:
            title = f"{name}: dipoles to {cases[-1] + 1}"
            steps.append(Step(title, _localize_cases, (*pairs[name], cases, methods, seed)))
        for (name, _), entry in zip(tasks, run_steps(scheduler, steps), strict=True):
            outcome.cases += [{"head": name} | row for row in entry.metadata["rows"]]

    outcome.notes += [
        f"Elements of {1e3 * step:g} mm, {N_SHARED:,} shared locations on the cortex, {n_cases:,} "
        f"dipoles and {n_pairs:,} pairs.",
        "Intervals are of 95%. In brackets is the thesis's figure, for 74 electrodes and 273 "
        "gradiometers. A# has normalised columns.",
    ]
    if fits := [row["unconverged"] for row in outcome.cases if row["method"] in HBM_METHODS]:
        outcome.notes.append(f"{sum(fits):.0f} of the HBM's {len(fits):,} fits did not converge.")
    for name, head in heads.items():
        row = {"head": name, "model": HEADS[name], "nodes": head.metadata["nodes"]}
        outcome.add_row("Heads", row)
        if name != REFERENCE_HEAD:  # its tissues are those of HM2
            outcome.figures[name.lower()] = plot_mesh_cut(MeshCut.read(head.directory / _CUT_FILE))
    fraction = min(head.metadata["venant"] for head in heads.values())
    check_name = "fraction of locations that satisfy the Venant constraint"
    outcome.add_check(check_name, fraction, at_least=1)
    compared = {name: entry.metadata for name, entry in entries.items()}
    _add_tables(outcome, compared, methods, n_pairs)
    _add_checks(outcome, compared, methods, n_pairs)
