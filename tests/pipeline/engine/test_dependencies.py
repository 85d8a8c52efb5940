"""A step's cache key covers the package files that it can depend on, and no others."""

import shutil

import mne
import pytest

from sourceimg.pipeline import graph
from sourceimg.pipeline.engine import dependencies
from sourceimg.pipeline.engine.cache import Step
from sourceimg.pipeline.run import run_study

STEPS = {
    "sensors": graph.run_sensor_step,
    "noise": graph.run_noise_step,
    "head": graph.run_head_step,
    "posterior": graph.fit_posterior,
    "morph": graph.morph_response,
    "spikes": graph.run_spike_step,
    "report": graph.render_subject_report,
    "views": graph.export_views,
}
PAGES = {"report", "views"}
INVERSE = {"posterior", "morph", "spikes", *PAGES}


def clear_caches():
    for function in vars(dependencies).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


@pytest.fixture
def edit_package(tmp_path, monkeypatch):
    """Hash a copy of the package, and return a function that appends a line to one of its files."""
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(dependencies.PACKAGE_DIRECTORY, tmp_path / "package", ignore=ignore)
    monkeypatch.setattr(dependencies, "PACKAGE_DIRECTORY", package)

    def append_line(name):
        (package / name).write_bytes((package / name).read_bytes() + b"\n")
        clear_caches()

    clear_caches()
    yield append_line
    clear_caches()


@pytest.fixture
def study_path(left_dipole, tmp_path):
    (path := tmp_path / "x.toml").write_text(
        f'recording.file = "{left_dipole.epo.as_posix()}"\n'
        f'head.forward = "{left_dipole.fwd.as_posix()}"\n'
        'conditions.a = 1\ninverse = { tmin = 0.1, tmax = 0.1, methods = "sloreta" }'
    )
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("validation/scenarios.py", set()),
        ("cli.py", set()),
        ("viz/figures/mesh.py", PAGES),
        ("viz/figures/spikes.py", PAGES),
        ("viz/backends/webgl/viewer.js", PAGES),
        ("viz/backends/webgl/page.html", PAGES),
        ("viz/backends/pyvista/worker.py", PAGES),  # started with python -m
        ("report/methods.py", PAGES),
        ("inverse/methods/hbm.py", INVERSE),  # named by a string in the registry
        ("bayes/hbm/collapsed.py", INVERSE),
        ("head/fem/forward.py", {"head", *INVERSE}),  # named in a lazy-loading stub
        ("datasets/manifests/fsaverage_labels.toml", {"head", *INVERSE}),
        ("sensors/preprocessing/filtering.py", set(STEPS)),
    ],
)
def test_step_key_changes_only_with_a_dependency(edit_package, name, expected):
    keys = {title: Step(title, function, ()).key for title, function in STEPS.items()}
    edit_package(name)
    changed = {title for title in STEPS if Step(title, STEPS[title], ()).key != keys[title]}
    assert changed == expected


def test_step_key_covers_the_code_of_unkeyed_functions(edit_package):
    step = Step("", graph.run_sensor_step, (), unkeyed_arguments=(graph.export_views,))
    key = step.key
    edit_package("report/methods.py")
    assert step.key != key


def test_run_study_rerenders_only_the_pages_after_a_viewer_edit(edit_package, study_path, tmp_path):
    assert not run_study(study_path, tmp_path / "out", n_jobs=1).failures
    edit_package("validation/scenarios.py")
    assert run_study(study_path, tmp_path / "out", n_jobs=1).computed == ()
    edit_package("viz/backends/webgl/viewer.js")
    computed = run_study(study_path, tmp_path / "out", n_jobs=1).computed
    assert computed == ("sub-01: report", "sub-01: views of a")


def test_run_study_keys_steps_by_the_custom_coil_file(study_path, tmp_path):
    study_path.write_text(f"report = false\n{study_path.read_text()}")
    run_study(study_path, tmp_path / "out", n_jobs=1)
    coil_file = tmp_path / "coil_def.dat"
    for size in (0.003, 0.004):
        coil_file.write_text(f'1 9999 2 1 {size} 0 "OPM"\n1 0 0 0 0 0 1\n')
        with mne.use_coil_def(coil_file):
            assert "sub-01: head model" in run_study(study_path, tmp_path / "out").computed
            assert not run_study(study_path, tmp_path / "out").computed
