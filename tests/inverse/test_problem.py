"""Equivalent inputs give the same estimate, and invalid ones raise a specific error."""

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.inverse.problem import make_problem
from sourceimg.inverse.unit_check import check_units


def compute_currents(evoked, forward, cov, **options):
    return sourceimg.localize(
        evoked, forward, cov, "mne", lambda2=0.1, pick_ori="vector", **options
    ).data


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def transform_covariance(cov, matrix):
    return mne.Covariance(matrix @ cov.data @ matrix.T, cov.ch_names, [], [], cov.nfree)


def test_localize_is_invariant_to_channel_order(two_dipoles):
    evoked, forward, cov = two_dipoles.inputs
    shuffled = evoked.copy().reorder_channels(
        np.random.default_rng(0).permutation(evoked.ch_names).tolist()
    )
    assert_same(compute_currents(shuffled, forward, cov), compute_currents(evoked, forward, cov))


def test_localize_is_invariant_to_common_reference(two_dipoles):
    evoked, forward, cov = two_dipoles.inputs
    eeg, to_pz = mne.pick_types(evoked.info, eeg=True), np.eye(len(evoked.ch_names))
    to_pz[eeg, evoked.ch_names.index("Pz")] -= 1
    referenced = evoked.copy().set_eeg_reference(["Cz"]), forward, transform_covariance(cov, to_pz)
    assert_same(compute_currents(*referenced), compute_currents(*two_dipoles.inputs))


def test_localize_divides_covariance_by_fractional_nave(two_dipoles):
    evoked, forward, cov = two_dipoles.inputs
    contrast = evoked.copy()
    contrast.nave = 2.5
    actual = sourceimg.localize(
        contrast,
        forward,
        transform_covariance(cov, np.sqrt(2.5) * np.eye(len(cov.data))),
        "sloreta",
    )
    assert_same(actual.data, sourceimg.localize(*two_dipoles.inputs, "sloreta").data)


def test_localize_is_invariant_to_forward_orientation_axes(head, two_dipoles):
    free = head.forward("surface")
    rotated = mne.convert_forward_solution(free, surf_ori=True)
    fixed = mne.convert_forward_solution(free, force_fixed=True)
    assert_same(
        compute_currents(two_dipoles.evoked, rotated, head.cov),
        compute_currents(two_dipoles.evoked, free, head.cov),
    )
    assert_same(
        compute_currents(two_dipoles.evoked, fixed, head.cov),
        compute_currents(two_dipoles.evoked, free, head.cov, loose=0),
    )


def test_scan_dipoles_accepts_one_hemisphere(head, two_dipoles):
    whole = head.forward("surface")
    label = mne.Label(whole["src"][0]["vertno"], hemi="lh", subject="fsaverage")
    half = mne.forward.restrict_forward_to_label(whole, label)
    dipoles = sourceimg.scan_dipoles(two_dipoles.evoked, half, head.cov, tmin=0.08, tmax=0.08)
    assert np.linalg.norm(dipoles.pos - two_dipoles.positions[0]) < 0.015


def test_localize_excludes_bads_of_data_and_covariance(two_dipoles):
    evoked, forward, cov = (item.copy() for item in two_dipoles.inputs)
    expected = compute_currents(evoked.copy().drop_channels(["Cz", "Oz"]), forward, cov)
    evoked.info["bads"], cov["bads"] = ["Cz"], ["Oz"]
    evoked.data[[evoked.ch_names.index(name) for name in ("Cz", "Oz")]] = np.nan
    assert_same(compute_currents(evoked, forward, cov), expected)


def test_scan_dipoles_is_exact_for_channels_picked_after_projection(head, two_dipoles):
    forward = head.forward("volume")
    evoked = mne.EvokedArray(1e-8 * forward["sol"]["data"][:, [600]], head.info)
    evoked.add_proj(
        mne.compute_proj_evoked(two_dipoles.evoked, n_grad=1, n_mag=1, n_eeg=1)
    ).apply_proj()
    dipole = sourceimg.scan_dipoles(evoked.pick(evoked.ch_names[::2]), forward, head.cov)
    assert dipole.gof[0] == pytest.approx(100, abs=1e-4)


def test_make_problem_estimates_reduced_rank_before_and_after_saving(head, two_dipoles, tmp_path):
    evoked, forward, cov = two_dipoles.inputs
    is_eeg = np.equal(evoked.get_channel_types(), "eeg")
    patterns = np.random.default_rng(0).standard_normal((len(is_eeg), 5))
    patterns[is_eeg] -= patterns[is_eeg].mean(axis=0)
    removed = np.linalg.qr(patterns * (is_eeg[:, None] == [True, True, False, False, False])).Q
    cleaning = head.std[:, None] * (np.eye(len(is_eeg)) - removed @ removed.T) / head.std
    inputs = (
        mne.EvokedArray(cleaning @ evoked.data, evoked.info),
        forward,
        transform_covariance(cov, cleaning),
    )
    names = [tmp_path / f"x-{kind}.fif" for kind in ("ave", "fwd", "cov")]
    for item, name in zip(inputs, names, strict=True):
        item.save(name)
    restored = (
        mne.read_evokeds(names[0])[0],
        mne.read_forward_solution(names[1]),
        mne.read_cov(names[2]),
    )
    for item in (inputs, restored):
        problem = make_problem(*item, tmin=None, tmax=None, loose=1, rank=None)
        assert problem.whitener.ranks == {"meg": (~is_eeg).sum() - 3, "eeg": 61}
    assert_same(compute_currents(*restored), compute_currents(*inputs))


def test_make_problem_whitens_eeg_meg_cross_covariance(head, two_dipoles):
    shared = 3 * two_dipoles.fields
    cov = mne.Covariance(head.cov.data + shared @ shared.T / 100, head.cov.ch_names, [], [], 1000)
    options = {"tmin": None, "tmax": None, "loose": 1, "rank": None, "joint_noise": True}
    matrix = make_problem(*two_dipoles.inputs[:2], cov, **options).whitener.matrix
    np.testing.assert_allclose(matrix @ cov.data @ matrix.T, np.eye(len(matrix)), atol=1e-8)


def test_localize_names_invalid_input(two_dipoles):
    evoked, forward, cov = two_dipoles.inputs
    with_nan = evoked.copy()
    with_nan.data[3, 5] = np.nan
    cases = {
        "no channel in common": (
            evoked.copy().rename_channels(lambda name: name + "x"),
            forward,
            cov,
        ),
        f"NaN.*{evoked.ch_names[3]}": (with_nan, forward, cov),
        "covariance has no channel Fp1": (
            evoked,
            forward,
            cov.copy().pick_channels(cov.ch_names[:77] + cov.ch_names[78:]),
        ),
        "Bipolar": (mne.set_bipolar_reference(evoked, "Cz", "Pz"), forward, cov),
        "current-source-density": (
            mne.preprocessing.compute_current_source_density(evoked.copy().pick("eeg")),
            forward,
            cov,
        ),
        "evoked is of type list": ([evoked], forward, cov),
        "forward is of type Covariance": (evoked, cov, forward),
        "noise_cov is of type NoneType": (evoked, forward, None),
    }
    for message, inputs in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            sourceimg.localize(*inputs)


def test_localize_excludes_dead_electrode_but_keeps_reference(head, two_dipoles):
    def compute_sloreta(evoked):
        return sourceimg.localize(
            evoked, *two_dipoles.inputs[1:], "sloreta", tmin=0.08, tmax=0.12
        ).data

    evoked = two_dipoles.evoked.copy().pick("eeg")
    row = np.linalg.norm(evoked.data, axis=1).argmax()
    dead, referenced, marked = evoked.copy(), evoked.copy(), evoked.copy()
    dead.data[row], marked.info["bads"] = 0, [evoked.ch_names[row]]
    referenced.data -= referenced.data[row]
    with pytest.warns(RuntimeWarning, match=f"{evoked.ch_names[row]} is zero throughout"):
        np.testing.assert_allclose(compute_sloreta(dead), compute_sloreta(marked))
    np.testing.assert_allclose(compute_sloreta(referenced), compute_sloreta(evoked), rtol=1e-5)


def test_make_problem_keeps_noisy_reference_electrode(head, two_dipoles):
    evoked = two_dipoles.evoked.copy().pick("eeg")
    rng = np.random.default_rng(0)
    # Two bridged electrodes with a common artefact cannot be predicted from the others.
    evoked.data[5] += 1e-4 * rng.standard_normal(len(evoked.times))
    evoked.data[40] = evoked.data[5] + 1e-7 * rng.standard_normal(len(evoked.times))
    referenced = evoked.copy().set_eeg_reference([evoked.ch_names[5]])
    inputs, options = two_dipoles.inputs[1:], {"loose": 1, "rank": None, "joint_noise": True}
    expected = make_problem(evoked, *inputs, tmin=0, tmax=0.1, **options)
    with pytest.warns(RuntimeWarning, match="marked as re-referenced"):
        actual = make_problem(referenced, *inputs, tmin=0, tmax=0.1, **options)
    np.testing.assert_allclose(actual.data.T @ actual.data, expected.data.T @ expected.data)
    unmarked = mne.EvokedArray(referenced.data, evoked.info)
    with pytest.warns(RuntimeWarning, match="so it is left out"):
        make_problem(unmarked, *inputs, tmin=0, tmax=0.1, **options)


def test_localize_excludes_dead_electrode_of_epochs_on_disk(left_dipole, tmp_path):
    epochs, options = left_dipole.epochs.copy(), {"method": "sloreta", "tmin": 0.09, "tmax": 0.11}
    row = np.linalg.norm(epochs.average().data, axis=1).argmax()
    epochs.apply_function(lambda values: 0 * values, row).save(path := tmp_path / "a-epo.fif")
    with pytest.warns(RuntimeWarning, match="so it is left out"):
        actual = sourceimg.localize(
            mne.read_epochs(path, preload=False), left_dipole.forward, **options
        )
    epochs.info["bads"] = [epochs.ch_names[row]]
    expected = sourceimg.localize(epochs, left_dipole.forward, **options)
    np.testing.assert_allclose(actual.data, expected.data, rtol=1e-4)


@pytest.mark.parametrize("factor", [1e3, 1e6])
def test_check_units_raises_with_meg_and_warns_for_eeg_alone(two_dipoles, factor):
    evoked, forward, cov = two_dipoles.inputs
    scales = np.where(np.array(evoked.get_channel_types()) == "eeg", factor, 1)
    scaled, scaled_cov = evoked.copy(), transform_covariance(cov, np.diag(scales))
    scaled.data *= scales[:, None]
    with pytest.raises(ValueError, match="eeg data are about .* the other sensors"):
        compute_currents(scaled, forward, scaled_cov)
    with pytest.warns(RuntimeWarning, match="the currents will not be in A·m"):
        actual = compute_currents(scaled.pick("eeg"), forward, scaled_cov)
    assert_same(actual / factor, compute_currents(evoked.copy().pick("eeg"), forward, cov))


@pytest.mark.parametrize("beta", [1, 5e-5])
def test_fit_hbm_rejects_beta_in_other_units(two_dipoles, beta):
    with pytest.raises(ValueError, match="beta is so large"):
        sourceimg.fit_hbm(*two_dipoles.inputs, beta=beta, tmin=0.08, tmax=0.11)


def test_check_units_ignores_offsets_and_stimulation_artefact(two_dipoles):
    evoked, forward, cov = two_dipoles.inputs
    with_artefact, rng = evoked.copy().pick("eeg"), np.random.default_rng(0)
    with_artefact.data += 0.01 * rng.standard_normal((len(with_artefact.data), 1))
    with_artefact.data[:, with_artefact.time_as_index([0, 0.005])] += 0.05
    assert check_units(with_artefact, forward, cov) is None
