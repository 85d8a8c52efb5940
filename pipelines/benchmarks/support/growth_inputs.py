"""Simulated inputs of a given size for growth.py, each created on first use."""

import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from time import process_time

import mne
import numpy as np

import sourceimg
from sourceimg import bayes
from sourceimg.validation import GaussianNoise, SourcePool, simulate_epochs
from support.sample_data import RECORDING, load_sample_epochs

SFREQ, N_TRIALS = 250.0, 80
STUDY = """\
subjects = {subjects}
report = false
[recording]
file = "{{subject}}_raw.fif"
[conditions]
first = 1
second = 2
[contrasts]
change = ["first", "second"]
[head]
sources = "volume"
n_locations = {locations}
[inverse]
tmin = 0.08
tmax = 0.12
"""


@dataclass
class BenchmarkInputs:
    """The base sizes. ``samples`` multiplies the lengths of the recording and the time window."""

    channels: int = 64
    locations: int = 4000
    samples: int = 1
    subjects: int = 2
    pixels: int = 64**2

    def __post_init__(self):
        self.rng, self._temporary_directory = (
            np.random.default_rng(0),
            tempfile.TemporaryDirectory(),
        )
        self.directory, self.untimed = Path(self._temporary_directory.name), 0.0

    def copy_untimed(self, inst):
        """Return a copy for an in-place call, excluding the copying from the timing."""
        start = process_time()
        copy = inst.copy()
        self.untimed += process_time() - start
        return copy

    def make_path(self, name: str) -> Path:
        """A path that does not exist yet."""
        return Path(tempfile.mkdtemp(dir=self.directory), name)

    @cached_property
    def montage(self):
        """A spiral of electrodes."""
        count = np.arange(self.channels) + 0.5
        height, azimuth = 1 - 1.2 * count / self.channels, np.exp(2.39996j * count)
        ring = np.sqrt(1 - height**2) * azimuth
        points = 0.095 * np.c_[ring.real, ring.imag, height]
        cap = mne.channels.make_standard_montage("biosemi64").get_positions()
        positions = {f"E{number}": point for number, point in enumerate(points)}
        return mne.channels.make_dig_montage(positions, cap["nasion"], cap["lpa"], cap["rpa"])

    @cached_property
    def info(self):
        return mne.create_info(self.montage.ch_names, SFREQ, "eeg").set_montage(self.montage)

    @cached_property
    def forward(self):
        return sourceimg.template_forward(self.info, sources="volume", n_locations=self.locations)

    @cached_property
    def pool(self):
        return SourcePool.of(sourceimg.template_forward(self.info, spacing="ico3"))

    @cached_property
    def truth(self):
        return self.pool.dipoles(2, 0, moment=50e-9, min_distance=0.06)

    @cached_property
    def noise(self):
        brain = GaussianNoise.background(4e-9 * self.pool.random_fields(600, 1))
        return GaussianNoise.white([2e-6] * self.channels) + brain

    def simulate_trials(self):
        times = np.arange(-50, 200) / SFREQ
        time_course = np.exp(-0.5 * ((times - 0.1) / 0.02) ** 2)
        options = {"n_trials": N_TRIALS * self.samples, "tmin": -0.2, "baseline": (None, 0)}
        return simulate_epochs(self.info, self.truth, time_course, self.noise, rng=2, **options)

    @cached_property
    def epochs(self):
        return self.simulate_trials().set_eeg_reference(projection=True)

    @cached_property
    def evoked(self):
        return self.epochs.average()

    @cached_property
    def cov(self):
        return sourceimg.sensors.baseline_covariance(self.epochs)

    @property
    def window(self):
        return {"tmin": 0.08, "tmax": 0.08 + 0.04 * self.samples}

    @property
    def inverse_inputs(self):
        return self.evoked, self.forward, self.cov

    @cached_property
    def posterior(self):
        return sourceimg.fit_hbm(*self.inverse_inputs, rng=0, **self.window)

    @cached_property
    def posterior_path(self):
        self.posterior.save(path := self.make_path("fit-posterior.h5"))
        return path

    @cached_property
    def stc(self):
        return sourceimg.localize(*self.inverse_inputs, "sloreta", **self.window)

    @cached_property
    def raw(self):
        """The trials end to end, with blinks, heartbeats and two kinds of event."""
        data = np.hstack(self.epochs.get_data())
        index = np.arange(data.shape[1])
        others = 1e-6 * self.rng.standard_normal((3, len(index)))
        others[0] += 3e-4 * np.exp(-(((index % 1130 - 500) / 25) ** 2))
        others[1] += 1e-3 * np.exp(-(((index % 217 - 100) / 3) ** 2))
        others[2] = (index % 250 == 50) * (1 + index // 250 % 2)
        names = [*self.info.ch_names, "EOG", "ECG", "STI 014"]
        info = mne.create_info(names, SFREQ, ["eeg"] * self.channels + ["eog", "ecg", "stim"])
        return mne.io.RawArray(np.vstack([data, others]), info.set_montage(self.montage))

    @cached_property
    def events(self):
        return mne.find_events(self.raw)

    @cached_property
    def ica(self):
        return mne.preprocessing.ICA(10, method="infomax", max_iter=5).fit(self.raw, "eeg")

    @cached_property
    def auditory(self):
        return load_sample_epochs()

    @cached_property
    def meg(self):
        raw = mne.io.read_raw_fif(RECORDING / "test_raw.fif").pick("meg")
        return mne.io.RawArray(np.tile(raw.get_data(), self.samples), raw.info)

    @property
    def meg_info(self):
        return self.meg.info

    @cached_property
    def moved_info(self):
        shifted = mne.transforms.translation(0, 0, 0.005) @ self.meg.info["dev_head_t"]["trans"]
        info = self.meg.info.copy()
        info["dev_head_t"] = mne.transforms.Transform("meg", "head", shifted)
        return info

    @cached_property
    def files(self):
        """MNE's files, a table of positions, and the gain as another tool would write it."""
        objects = {"_raw": self.raw, "-ave": self.evoked, "-fwd": self.forward, "-cov": self.cov}
        paths = {kind[1:]: self.directory / f"a{kind}.fif" for kind in objects}
        for content, path in zip(objects.values(), paths.values(), strict=True):
            content.save(path)
        paths |= {"sfp": self.directory / "a.sfp", "npz": self.directory / "a.npz"}
        rows = self.montage.get_positions()["ch_pos"].items()
        paths["sfp"].write_text("\n".join(f"{name} {x} {y} {z}" for name, (x, y, z) in rows))
        gain, positions = self.forward["sol"]["data"], self.forward["source_rr"]
        np.savez(paths["npz"], gain=gain, positions=positions, ch_names=self.info.ch_names)
        return paths

    @cached_property
    def study(self):
        """Each subject's recording differs, so that no step can be shared."""
        names, path = (
            [f"s{number}" for number in range(self.subjects)],
            self.make_path("study.toml"),
        )
        for number, name in enumerate(names):
            raw = self.raw.copy().apply_function(partial(np.multiply, 1 + number / 50), "eeg")
            raw.save(path.with_name(f"{name}_raw.fif"))
        path.write_text(STUDY.format(subjects=names, locations=self.locations))
        return path

    @cached_property
    def step(self):
        """The side of a voxel, for about ten elements a location."""
        return 0.005 * (4000 / self.locations) ** (1 / 3)

    @cached_property
    def mesh(self):
        return sourceimg.template_mesh(step=self.step)

    @cached_property
    def labels(self):
        """Three shells as a volume, and its affine in millimetres."""
        axis = np.arange(-100, 100, 1e3 * self.step)
        radius = np.linalg.norm(np.meshgrid(axis, axis, axis), axis=0)
        affine = np.diag([1e3 * self.step] * 3 + [1])
        affine[:3, 3] = -100
        return np.digitize(radius, [95, 84, 70]), affine

    @cached_property
    def shape(self):
        return (round(self.pixels**0.5),) * 2

    @cached_property
    def geometry(self):
        return bayes.CTGeometry(np.arange(45) * np.pi / 45, 2 * self.shape[0], 0.7 / self.shape[0])

    @cached_property
    def blurred(self):
        """A blur, and its noisy image of some rectangles."""
        blur = bayes.gaussian_blur(self.shape, 2.0)
        steps = np.arange(self.shape[0]) * 5 // self.shape[0] % 2
        return blur, blur @ np.outer(steps, steps).ravel() + self.rng.normal(0, 0.02, blur.shape[0])

    def make_problem(self, prior):
        return bayes.InverseProblem(*self.blurred, bayes.GaussianNoise(0.02), prior)

    def make_tv_problem(self, lam=20, **options):
        return self.make_problem(bayes.total_variation(self.shape, lam, **options))

    @cached_property
    def gain(self):
        """One orientation at a tenth of the locations."""
        return self.forward["sol"]["data"][:, ::30].astype(float)
