"""One call of each public function and command, and its MNE equivalent, for growth.py."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import mne
import nibabel
import numpy as np
from mne import minimum_norm, preprocessing

import sourceimg as si
from sourceimg import bayes, sensors, validation, viz
from sourceimg.cli import main
from sourceimg.head import fem
from support.growth_inputs import BenchmarkInputs
from support.sample_data import SUBJECTS_DIR

SHELLS = {1: "scalp", 2: "skull", 3: "brain"}
TRIAL = {"tmin": -0.2, "tmax": 0.5}


class Task(NamedTuple):
    """``axes`` are the first letters of the sizes that matter; ``S`` is for subjects."""

    axes: str
    run: Callable[[BenchmarkInputs], object]
    peer: Callable[[BenchmarkInputs], object] | None = None


def _make_localize_task(method: str) -> Callable:
    return lambda x: si.localize(*x.inverse_inputs, method, **x.window)


def _make_mne_linear_task(method: str, depth: float | None) -> Callable:
    def estimate(x: BenchmarkInputs):
        operator = minimum_norm.make_inverse_operator(x.evoked.info, x.forward, x.cov, depth=depth)
        return minimum_norm.apply_inverse(x.evoked.copy().crop(**x.window), operator, method=method)

    return estimate


def _make_mne_epochs(x: BenchmarkInputs):
    raw = x.raw.copy().filter(None, 40)
    return mne.Epochs(raw, mne.find_events(raw), [1, 2], preload=True, **TRIAL)


def _make_mne_projector_task(compute: Callable) -> Callable:
    return lambda x: compute(x.raw, n_grad=0, n_mag=0, n_eeg=1, reject=None)


def _make_mne_sphere_task(info_attribute: str) -> Callable:
    def make_forward(x: BenchmarkInputs):
        info = getattr(x, info_attribute)
        sphere = mne.make_sphere_model("auto", "auto", info)
        step = 1e3 * (4.19 * (0.9 * sphere.radius - 0.005) ** 3 / x.locations) ** (1 / 3)
        src = mne.setup_volume_source_space(pos=step, sphere=sphere)
        return mne.make_forward_solution(info, None, src, sphere)

    return make_forward


def _run_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(list(map(str, arguments)))


def _run_localize_command(x: BenchmarkInputs):
    files = [x.files[kind] for kind in ("ave", "fwd", "cov")]
    _run_command(
        "localize",
        *files,
        "--out",
        x.make_path("out"),
        *[f"--{k}={v}" for k, v in x.window.items()],
    )


def _run_validate_command(x: BenchmarkInputs):
    cases = f"--cases={5 * x.subjects}"
    with contextlib.suppress(SystemExit):  # so few cases may fail a check
        _run_command("validate", "sim-emeg", cases, "--out", x.make_path("out"), "--n-jobs=1")


def _write_label_volume(x: BenchmarkInputs):
    labels, affine = x.labels
    nibabel.save(nibabel.Nifti1Image(labels.astype("u1"), affine), path := x.make_path("head.nii"))
    return path


def _rebuild_mesh(x: BenchmarkInputs):
    mesh, names = x.mesh, dict(enumerate(x.mesh.tissues))
    return fem.mesh_from_elements(mesh.points, mesh.elements, mesh.labels, names, unit="m")


def _import_forward(x: BenchmarkInputs):
    gain, positions = x.forward["sol"]["data"], x.forward["source_rr"]
    return si.forward_from_array(gain, positions, x.info, ch_names=x.info.ch_names, frame="head")


def _get_meg_forward(x: BenchmarkInputs):
    src, sphere = x.forward["src"], mne.make_sphere_model((0, 0, 0.04), None)
    if "meg_forward" not in vars(x):
        x.meg_forward = mne.make_forward_solution(x.meg.info, x.forward["mri_head_t"], src, sphere)
    return x.meg_forward


def _query_anatomy(x: BenchmarkInputs):
    anatomy, points = si.Anatomy.of(x.forward), x.forward["source_rr"]
    return anatomy.to_mni(points), anatomy.get_tissue_ids(points)


def _make_hypermodel_problem(x: BenchmarkInputs):
    return x.make_problem(
        bayes.Hypermodel(bayes.differences(x.shape), bayes.InverseGamma(0.5, 1e-3))
    )


def _make_sampling_task(sampler, **options) -> Callable:
    return lambda x: bayes.sample(
        x.make_tv_problem(**options), sampler, draws=20, burn_in=0, chains=1, rng=0
    )


def _draw_trace(x: BenchmarkInputs):
    return x.rng.standard_normal((4, 5 * x.pixels))


ESTIMATES = {
    "fit_hbm": Task("cls", lambda x: si.fit_hbm(*x.inverse_inputs, rng=0, **x.window)),
    "fit_hbm, of trials": Task("cs", lambda x: si.fit_hbm(x.epochs, x.forward, rng=0, **x.window)),
    "localize, sloreta": Task(
        "cls", _make_localize_task("sloreta"), _make_mne_linear_task("sLORETA", None)
    ),
    "localize, mne": Task("cls", _make_localize_task("mne"), _make_mne_linear_task("MNE", None)),
    "localize, wmne": Task("cls", _make_localize_task("wmne"), _make_mne_linear_task("MNE", 0.8)),
    "localize, block-l1": Task("cls", _make_localize_task("block-l1")),
    "scan_dipoles": Task("cls", lambda x: si.scan_dipoles(*x.inverse_inputs, **x.window)),
    "Posterior.nm, map": Task("cls", lambda x: (x.posterior.nm(), x.posterior.map())),
    "Posterior.cm, std": Task(
        "cls", lambda x: (replace(x.posterior).cm(), replace(x.posterior).std())
    ),
    "Posterior.probability": Task("ls", lambda x: x.posterior.probability()),
    "Posterior.ball_probability": Task("ls", lambda x: x.posterior.ball_probability([0] * 3, 0.05)),
    "Posterior.residual": Task("cls", lambda x: replace(x.posterior).residual()),
    "Posterior.table": Task("ls", lambda x: x.posterior.table()),
    "Posterior.apply": Task("cls", lambda x: replace(x.posterior).apply(x.evoked)),
    "Posterior.save": Task("cls", lambda x: x.posterior.save(x.make_path("fit-posterior.h5"))),
    "read_posterior": Task("cls", lambda x: si.read_posterior(x.posterior_path)),
    "Source.region, to_dipole": Task(
        "ls", lambda x: [(source.region(), source.to_dipole()) for source in x.posterior.sources]
    ),
    "localize_spikes": Task(
        "cls", lambda x: si.localize_spikes(x.raw, x.events[1::20] + [25, 0, 0], x.forward, rng=0)
    ),
    "compare_heads": Task(
        "cl",
        lambda x: si.compare_heads(x.evoked, {"a": x.forward, "b": x.forward}, x.cov, **x.window),
    ),
    "calibrate_skull": Task("s", lambda x: si.calibrate_skull(x.auditory, ico=3, **x.window)),
}
HEADS = {
    "template_forward": Task(
        "cl", lambda x: si.template_forward(x.info, sources="volume", n_locations=x.locations)
    ),
    "bem_forward": Task(
        "cl",
        lambda x: si.bem_forward(
            x.info, "fsaverage", ico=3, sources="grey", n_locations=x.locations
        ),
    ),
    "sphere_forward": Task(
        "cl",
        lambda x: si.sphere_forward(x.info, n_locations=x.locations),
        _make_mne_sphere_task("info"),
    ),
    "sphere_forward, MEG": Task(
        "l",
        lambda x: si.sphere_forward(x.meg_info, n_locations=x.locations),
        _make_mne_sphere_task("meg_info"),
    ),
    "coregister": Task("c", lambda x: si.coregister(x.info)),
    "template_subjects_dir": Task("", lambda x: si.template_subjects_dir()),
    "template_morph": Task("l", lambda x: si.template_morph(x.forward)),
    "Anatomy.to_mni, tissue_at": Task("l", _query_anatomy),
    "forward_from_array": Task("cl", _import_forward),
    "read_leadfield": Task("cl", lambda x: si.read_leadfield(x.files["npz"], x.info, frame="head")),
    "join_forwards": Task("l", lambda x: si.join_forwards(x.forward, _get_meg_forward(x))),
    "template_mesh": Task("l", lambda x: si.template_mesh(step=x.step)),
    "bem_mesh": Task("l", lambda x: si.bem_mesh("sample", SUBJECTS_DIR, step=x.step)),
    "mesh_from_volume": Task("l", lambda x: fem.mesh_from_volume(*x.labels, SHELLS)),
    "read_head_mesh": Task("l", lambda x: si.read_head_mesh(_write_label_volume(x), SHELLS)),
    "mesh_from_elements": Task("l", _rebuild_mesh),
    "element_conductivities": Task("l", lambda x: fem.element_conductivities(x.mesh)),
    "conductivity_from_diffusion": Task(
        "l",
        lambda x: fem.conductivity_from_diffusion(
            x.mesh, np.tile(np.diag([2e-3, 1e-3, 1e-3]), (len(x.mesh.elements), 1, 1))
        ),
    ),
    "fem_forward, with fem_sources, mesh_to_mri and fem_gain": Task(
        "cl", lambda x: si.fem_forward(x.info, x.mesh, "fsaverage", n_locations=x.locations // 4)
    ),
}
SENSORS = {
    "open_recording": Task("cs", lambda x: sensors.open_recording(x.files["raw"])),
    "read_positions": Task("c", lambda x: sensors.read_positions(x.files["sfp"])),
    "place_electrodes": Task("c", lambda x: sensors.place_electrodes(x.info.copy(), x.montage)),
    "set_up_channels": Task(
        "c", lambda x: sensors.set_up_channels(x.evoked.copy(), montage=x.montage)
    ),
    "find_bad_channels": Task("cs", lambda x: sensors.find_bad_channels(x.raw)),
    "blink_projectors": Task(
        "cs",
        lambda x: sensors.blink_projectors([x.raw]),
        _make_mne_projector_task(preprocessing.compute_proj_eog),
    ),
    "heartbeat_projectors": Task(
        "cs",
        lambda x: sensors.heartbeat_projectors([x.raw]),
        _make_mne_projector_task(preprocessing.compute_proj_ecg),
    ),
    "ica_projectors": Task("c", lambda x: sensors.ica_projectors(x.ica, x.raw.info, [0])),
    "head_movement": Task("", lambda x: sensors.head_movement(x.meg.info, x.moved_info)),
    "realign_head": Task(
        "s",
        lambda x: sensors.realign_head(x.copy_untimed(x.meg), x.moved_info),
        lambda x: preprocessing.maxwell_filter(x.meg, destination=x.moved_info["dev_head_t"]),
    ),
    "make_epochs, with cut_trials": Task(
        "cs",
        lambda x: sensors.make_epochs(x.raw, [1, 2], band=sensors.Band(0, 40), **TRIAL),
        _make_mne_epochs,
    ),
    "reject_trials": Task(
        "cs",
        lambda x: sensors.reject_trials(x.epochs, amplitude={"eeg": 1e-3}),
        lambda x: x.epochs.copy().drop_bad({"eeg": 1e-3}),
    ),
    "as_average": Task("c", lambda x: sensors.as_average(x.raw, 0.2, 80, n_times=250)),
    "choose_averages": Task("c", lambda x: sensors.choose_averages([x.evoked], [0])),
    "pool_averages": Task("c", lambda x: sensors.pool_averages([x.evoked] * 4)),
    "make_contrast": Task(
        "c", lambda x: sensors.make_contrast(dict.fromkeys("ab", x.evoked), {"a": 1, "b": -1})
    ),
    "baseline_covariance, against MNE's shrunk": Task(
        "cs",
        lambda x: sensors.baseline_covariance(x.epochs),
        lambda x: mne.compute_covariance(x.epochs, tmax=0, method="shrunk"),
    ),
    "baseline_covariance, against Ledoit-Wolf": Task(
        "cs",
        lambda x: sensors.baseline_covariance(x.epochs),
        lambda x: mne.compute_covariance(x.epochs, tmax=0, method="ledoit_wolf"),
    ),
    "continuous_covariance": Task(
        "cs",
        lambda x: sensors.continuous_covariance(x.raw),
        lambda x: mne.compute_raw_covariance(x.raw, method="ledoit_wolf"),
    ),
    "average_covariance": Task("c", lambda x: sensors.average_covariance([x.evoked])),
    "estimate_noise": Task("cs", lambda x: sensors.estimate_noise([x.epochs])),
    "check_whitening": Task("cs", lambda x: sensors.check_whitening(x.cov, [x.epochs])),
}
OUTPUTS = {
    "plot_estimate, as PNG": Task(
        "l", lambda x: viz.plot_estimate(x.stc, x.forward, show=False).save(x.make_path("a.png"))
    ),
    "plot_methods, as HTML": Task(
        "ls",
        lambda x: viz.plot_methods({"a": x.stc, "b": x.stc}, x.forward, show=False).save(
            x.make_path("a.html")
        ),
    ),
    "plot_alignment, as HTML": Task(
        "cl",
        lambda x: viz.plot_alignment(x.forward, x.info, show=False).save(x.make_path("a.html")),
    ),
    "save_nifti": Task("ls", lambda x: viz.save_nifti(x.stc, x.forward, x.make_path("a.nii.gz"))),
    "make_report": Task("cls", lambda x: viz.make_report(x.posterior, noise_cov=x.cov)),
    "sourceimg init": Task(
        "cs", lambda x: _run_command("init", x.files["raw"], "--out", x.make_path("a.toml"))
    ),
    "sourceimg localize": Task("cls", _run_localize_command),
    "sourceimg view": Task(
        "ls", lambda x: _run_command("view", x.posterior_path, "--save", x.make_path("a.html"))
    ),
    "sourceimg run, by run_study": Task(
        "clsS", lambda x: _run_command("run", x.study, "--out", x.make_path("out"), "--n-jobs=1")
    ),
    "sourceimg demo": Task(
        "", lambda x: _run_command("demo", "--out", x.make_path("out"), "--n-jobs=1")
    ),
    "sourceimg validate, by run_scenario": Task("S", _run_validate_command),
}
SIMULATION = {
    "hold_out": Task("cl", lambda x: validation.hold_out(x.forward, x.locations // 4)),
    "SourcePool": Task("cl", lambda x: validation.SourcePool.of(x.forward).dipoles(3, 0)),
    "simulate_epochs": Task("cs", BenchmarkInputs.simulate_trials),
    "RecordedNoise": Task(
        "cs", lambda x: validation.RecordedNoise(x.raw).draw(40 * x.samples, 250, 250.0, 0)
    ),
    "earth_movers_distance": Task(
        "l", lambda x: validation.earth_movers_distance(x.stc, x.truth, x.forward)
    ),
    "dipole_localization_error": Task(
        "l", lambda x: validation.dipole_localization_error(x.stc, x.truth[:1], x.forward)
    ),
    "depth_bias, with source_depth": Task(
        "l",
        lambda x: validation.depth_bias(
            x.forward["source_rr"], x.forward["source_rr"][::-1], x.info
        ),
    ),
}
INVERSION = {
    "gaussian_blur": Task("p", lambda x: bayes.gaussian_blur(x.shape, 2.0)),
    "ct_matrix": Task("p", lambda x: bayes.ct_matrix(x.geometry, x.shape[0], 1.0)),
    "filtered_back_projection": Task(
        "p",
        lambda x: bayes.filtered_back_projection(
            np.ones(x.geometry.shape), x.geometry, x.shape[0], 1.0
        ),
    ),
    "total_variation, with differences": Task("p", lambda x: bayes.total_variation(x.shape, 1)),
    "besov, with haar": Task("p", lambda x: bayes.besov(2 ** x.pixels.bit_length(), 1)),
    "cauchy, with identity and linear_transform": Task(
        "p", lambda x: bayes.cauchy(bayes.linear_transform(bayes.identity(x.shape).matrix), 1)
    ),
    "sample, Gibbs": Task("p", _make_sampling_task(bayes.Gibbs())),
    "sample, Metropolis": Task("p", _make_sampling_task(bayes.Metropolis())),
    "sample, BlockedGibbs": Task("p", _make_sampling_task(bayes.BlockedGibbs(), p=2)),
    "cgls": Task("p", lambda x: bayes.cgls(x.make_tv_problem(p=2))),
    "map_estimate, by admm": Task("p", lambda x: bayes.map_estimate(x.make_tv_problem())),
    "fit_lpq": Task(
        "p", lambda x: bayes.fit_lpq(x.make_tv_problem(10 / x.shape[0] / 8, q=2), tolerance=1e-3)
    ),
    "alternate": Task(
        "p", lambda x: bayes.alternate(_make_hypermodel_problem(x), x.blurred[1], tolerance=1e-3)
    ),
    "anneal": Task("p", lambda x: bayes.anneal(x.make_tv_problem(), draws=20, burn_in=0, rng=0)),
    "discrepancy_principle": Task(
        "p", lambda x: bayes.discrepancy_principle(x.make_tv_problem(p=2))
    ),
    "autocorrelation, autocorrelation_time": Task(
        "p",
        lambda x: (
            bayes.autocorrelation(_draw_trace(x)),
            bayes.autocorrelation_time(_draw_trace(x)),
        ),
    ),
    "burn_in_length": Task("p", lambda x: bayes.burn_in_length(_draw_trace(x))),
    "coherence": Task("cl", lambda x: bayes.coherence(x.gain)),
    "rip_bounds": Task("cl", lambda x: bayes.rip_bounds(x.gain, 2)),
    "recovery_probabilities": Task(
        "cl", lambda x: bayes.recovery_probabilities(x.gain, n_cases=10, rng=0)
    ),
}
TASKS = ESTIMATES | HEADS | SENSORS | OUTPUTS | SIMULATION | INVERSION
