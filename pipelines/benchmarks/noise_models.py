"""Measure each noise model's held-out likelihood on real noise, and its fitting time."""

import cyclopts
import mne
import numpy as np
from support.sample_data import load_sample_epochs
from support.timing import time_call

import sourceimg
from sourceimg.sensors.noise.covariance import baseline_covariance
from sourceimg.sensors.noise.covariance_models import COVARIANCE_MODELS
from sourceimg.sensors.noise.estimation import estimate_noise
from sourceimg.sensors.noise.whitening import make_whitener


def compute_loss(noise_cov, reference, noise):
    """Gaussian loss a sample, in nats, in the directions that ``reference`` whitens."""
    covariance = np.diag(noise_cov.data) if noise_cov["diag"] else noise_cov.data
    covariance, white = reference @ covariance @ reference.T, reference @ noise
    misfit = np.mean(np.sum(white * np.linalg.solve(covariance, white), axis=0))
    return (np.linalg.slogdet(covariance)[1] + misfit) / 2


def remove_cross_terms(noise_cov, info):
    """The same covariance with zeros between EEG and MEG."""
    is_eeg = np.equal(info.get_channel_types(), "eeg")
    block_diagonal = noise_cov.copy()
    block_diagonal["data"] = noise_cov.data * (is_eeg[:, None] == is_eeg)
    return block_diagonal


def score_sample_data():
    """Fit the baseline of the auditory trials, and score on that of the visual ones."""
    fitted, held_out = (
        load_sample_epochs("auditory"),
        np.hstack(load_sample_epochs("visual").get_data(tmax=0)),
    )
    fits = {
        m: time_call(lambda m=m: baseline_covariance(fitted, model=m), 3, min)[::-1]
        for m in COVARIANCE_MODELS
    }
    shrunk = fits["shrunk"][0]
    fits["shrunk, EEG and MEG apart"] = remove_cross_terms(shrunk, fitted.info), np.nan
    seconds, peer = time_call(
        lambda: mne.compute_covariance(fitted, tmax=0, method="shrunk"), 3, min
    )
    fits["MNE shrunk, as it whitens"] = remove_cross_terms(peer, fitted.info), seconds
    reference = make_whitener(fitted.info, shrunk, 1, None, held_out, joint=False).matrix
    for name, (noise_cov, seconds) in fits.items():
        excess = compute_loss(noise_cov, reference, held_out) - compute_loss(
            shrunk, reference, held_out
        )
        print(f"{name:28} loss {excess:+7.1f} nats a sample, {seconds:.2f} s")
    seconds, check = time_call(lambda: estimate_noise(fitted), 3, min)
    print(f"estimate_noise {seconds:.2f} s: {check}")


def score_erp_core():
    """Print the rank and the cross-validated whitening of the five subjects' averages."""
    for path in sorted(sourceimg.fetch_dataset("erp_core_p3").glob("*_ave.fif")):
        averages = mne.read_evokeds(path)
        checks = {model: estimate_noise(averages, model=model) for model in ("shrunk", "bounded")}
        levels = ", ".join(f"{model} {check.levels['eeg']:.2f}" for model, check in checks.items())
        print(f"{path.name[:7]} rank {checks['shrunk'].ranks['eeg']}, whitened variance {levels}")


def main():
    """Run both."""
    score_sample_data()
    score_erp_core()


if __name__ == "__main__":
    cyclopts.run(main)
