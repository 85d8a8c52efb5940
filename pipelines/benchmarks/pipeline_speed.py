"""Time sourceimg from a raw recording to sLORETA, against the same steps written in MNE.

The recording is MNE's sample (306 MEG and 60 EEG channels), repeated to the length asked for, with
fresh sensor noise added. Both sides low-pass at 40 Hz, cut four conditions, reject by the EOG,
apply the projectors and the average reference, estimate a shrunk covariance from the baselines,
and give sLORETA on a 7 mm grid from 0 to 500 ms. MNE is told the bad channels. sourceimg has to
find them, and also rejects outliers and checks the whitening.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import cyclopts
import mne
import numpy as np
from support.sample_data import RECORDING, SUBJECTS_DIR, TRANS, make_grid_forward

app = cyclopts.App()

CONDITIONS = {"tone_left": 1, "tone_right": 2, "flash_left": 3, "flash_right": 4}
REJECT = {"eog": 150e-6}
BYTES = 376 * 14400 * 8
UNSHRUNK = "MNE, covariance not shrunk"
STUDY = """\
report = false
[recording]
file = "{recording}"
[epochs]
decim = 1
reject = {{ eog = 150e-6 }}
[conditions]
{conditions}
[head]
subject = "sample"
subjects_dir = "{subjects_dir}"
trans = "{trans}"
spacing = 0.007
ico = 3
[inverse]
tmin = 0
tmax = 0.499
methods = ["sloreta"]
"""


def make_long_recording(n_repeats: int) -> Path:
    """The 24 s of the sample recording, so many times over."""
    path = Path("benchmark-results").absolute() / f"repeated{n_repeats}_raw.fif"
    if not path.exists():
        raw = mne.io.read_raw_fif(RECORDING / "test_raw.fif")
        once, rng = raw.get_data(), np.random.default_rng(0)
        noise_std = 0.3 * np.diff(once).std(axis=1) * np.not_equal(raw.get_channel_types(), "stim")
        data = np.tile(once, n_repeats)
        for row, size in zip(data, noise_std, strict=True):
            row += size * rng.standard_normal(len(row))
        path.parent.mkdir(exist_ok=True)
        mne.io.RawArray(data, raw.info).save(path)
    return path


@contextmanager
def time_block(seconds: dict, step: str):
    """Note the time that the block takes."""
    start = perf_counter()
    yield
    seconds[step] = perf_counter() - start


def run_mne_steps(recording: Path, forward: mne.Forward | None, covariance: str = "shrunk"):
    """Return each step's seconds, and the estimates."""
    seconds = {}
    with time_block(seconds, "sensors"):
        raw = mne.io.read_raw_fif(recording, preload=True)
        raw.info["bads"] = ["MEG 2443", "EEG 053"]
        events = mne.find_events(raw)
        picks = mne.pick_types(raw.info, meg=True, eeg=True, eog=True)
        raw.filter(None, 40, picks=picks).set_eeg_reference(projection=True)
        epochs = mne.Epochs(raw, events, CONDITIONS, picks=picks, reject=REJECT, preload=True)
        evokeds = epochs.average(by_event_type=True)
    with time_block(seconds, "covariance"):
        noise_cov = mne.compute_covariance(epochs, tmax=0, method=covariance)
    if forward is None:
        bem = mne.make_bem_solution(mne.make_bem_model("sample", 3, subjects_dir=SUBJECTS_DIR))
        src = mne.setup_volume_source_space(pos=7.0, bem=bem)
        forward = mne.make_forward_solution(epochs.info, TRANS, src, bem)
    with time_block(seconds, "sLORETA"):
        operator = mne.minimum_norm.make_inverse_operator(
            evokeds[0].info, forward, noise_cov, loose=1.0, depth=None
        )
        estimates = [
            mne.minimum_norm.apply_inverse(evoked.copy().crop(0), operator, method="sLORETA")
            for evoked in evokeds
        ]
    return seconds, estimates, (evokeds, noise_cov, forward)


def run_sourceimg_steps(recording: Path, forward: mne.Forward):
    """Return each step's seconds, and the estimates."""
    import sourceimg
    from sourceimg.pipeline.config.noise import NoiseConfig
    from sourceimg.pipeline.steps.noise import compute_noise_covariance

    seconds = {}
    with time_block(seconds, "sensors"):
        settings, data = load_sensor_data(recording)
        evokeds = [data.get_evoked(name) for name in CONDITIONS]
    with time_block(seconds, "covariance"):
        noise_cov = compute_noise_covariance(NoiseConfig(), data, settings).covariance
    with time_block(seconds, "sLORETA"):
        estimates = [
            sourceimg.localize(evoked, forward, noise_cov, "sloreta", tmin=0) for evoked in evokeds
        ]
    return seconds, estimates, (evokeds, noise_cov, forward)


def load_sensor_data(recording: Path):
    """The settings and the result of the sensor step."""
    from sourceimg.pipeline.config.sensors import SensorConfig
    from sourceimg.pipeline.steps.sensors import preprocess_recordings

    tables = {"recording": {"file": recording}, "epochs": {"reject": REJECT, "decim": 1}}
    settings = SensorConfig.model_validate(tables | {"conditions": CONDITIONS})
    with warnings.catch_warnings(action="ignore"):
        return settings, preprocess_recordings(settings)


@app.command(name="steps")
def time_steps(n_repeats: int = 12, rounds: int = 3):
    """Time the sensor, covariance and inverse steps in one process, given the forward model."""
    recording, forward = make_long_recording(n_repeats), make_grid_forward(7.0)
    sides = {
        "sourceimg": lambda: run_sourceimg_steps(recording, forward),
        "MNE": lambda: run_mne_steps(recording, forward),
        UNSHRUNK: lambda: run_mne_steps(recording, forward, "empirical"),
    }
    timings, results = defaultdict(list), {}
    for round_index in range(1, rounds + 1):
        for name, side in sides.items():
            if (
                name == "MNE" and round_index < rounds
            ):  # it is slow, so it runs once, when all is warm
                continue
            seconds, *results[name] = side()
            timings[name].append(list(seconds.values()))
    print(f"{24 * n_repeats} s, {forward['nsource']} locations; {', '.join(seconds)}, all")
    medians = {name: np.median(item, axis=0) for name, item in timings.items()}
    actual = np.append(medians["sourceimg"], medians["sourceimg"].sum())
    for name, median in medians.items():
        row = np.append(median, median.sum())
        cells = [f"{a:6.2f} s ({a / b:4.1f}x)" for a, b in zip(row, actual, strict=True)]
        print(f"{name:27}", *cells)
    pairs = zip(*(results[name][1][0] for name in ("sourceimg", "MNE")), strict=True)
    actual, reference = (item.copy().pick("grad", exclude="bads").data for item in next(pairs))
    print(
        f"The averages differ by {np.abs(actual - reference).max() / np.abs(reference).max():.0e}"
    )


@app.command(name="mne-script")
def run_mne_script(recording: Path, out: Path, covariance: str):
    """The whole analysis in MNE, with its results saved, as `first-run` times it."""
    _, estimates, (evokeds, noise_cov, forward) = run_mne_steps(recording, None, covariance)
    mne.write_evokeds(out / "all-ave.fif", evokeds)
    noise_cov.save(out / "noise-cov.fif")
    forward.save(out / "head-fwd.fif")
    for name, estimate in zip(CONDITIONS, estimates, strict=True):
        estimate.save(out / name, ftype="h5")


def time_in_subprocess(recording: Path, side: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a whole run with nothing cached."""
    with tempfile.TemporaryDirectory() as directory:
        study = Path(directory) / "study.toml"
        conditions = "\n".join(f"{name} = {code}" for name, code in CONDITIONS.items())
        paths = {"recording": recording, "subjects_dir": SUBJECTS_DIR, "trans": TRANS}
        paths = {key: path.absolute().as_posix() for key, path in paths.items()}
        study.write_text(STUDY.format(conditions=conditions, **paths))
        arguments = {
            "sourceimg": ["-m", "sourceimg", "run", study, "--out", f"{directory}/out"],
            "MNE": [__file__, "mne-script", recording, directory, "shrunk"],
            UNSHRUNK: [__file__, "mne-script", recording, directory, "empirical"],
        }[side]
        environment = os.environ | {"SOURCEIMG_CACHE": f"{directory}/cache"}
        start = perf_counter()
        with (Path(directory) / "log").open("w+") as log:
            process = subprocess.Popen(
                [sys.executable, *arguments], env=environment, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = perf_counter() - start
            if status:
                log.seek(0)
                sys.exit(log.read())
    return seconds, usage.ru_maxrss / 1e6


@app.command(name="first-run")
def time_first_run(n_repeats: tuple[int, int] = (3, 30)):
    """Time `sourceimg run` and MNE's script from start to end, on a short and a long recording."""
    # A child starts with its parent's peak memory, so the recordings are made in another.
    subprocess.run([sys.executable, __file__, "prepare", *map(str, n_repeats)], check=True)
    for n in n_repeats:
        print(f"{24 * n} s of recording, {n * BYTES / 1e9:.2f} GB in memory")
        # MNE takes minutes to shrink the long recording's covariance.
        for side in ("sourceimg", *["MNE"] * (n == min(n_repeats)), UNSHRUNK):
            seconds, gigabytes = time_in_subprocess(make_long_recording(n), side)
            print(f"  {side:27} {seconds:6.1f} s, peak {gigabytes:.2f} GB")


@app.command(name="scaling")
def measure_scaling(n_repeats: tuple[int, int] = (3, 30)):
    """Time the sensor step alone on a short and a long recording, and count its memory."""
    for n in n_repeats:
        recording, seconds = make_long_recording(n), {}
        for attempt in range(3):
            with time_block(seconds, attempt):
                load_sensor_data(recording)
        tracemalloc.start()
        load_sensor_data(recording)
        memory_ratio = tracemalloc.get_traced_memory()[1] / (n * BYTES)
        tracemalloc.stop()
        print(
            f"{24 * n} s: {np.median([*seconds.values()]):.2f} s, "
            f"{memory_ratio:.2f} recordings in memory"
        )


@app.command(name="prepare")
def write_recordings(*n_repeats: int):
    """Write the recordings."""
    for n in n_repeats:
        make_long_recording(n)


if __name__ == "__main__":
    app()
