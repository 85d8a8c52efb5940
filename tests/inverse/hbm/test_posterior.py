import mne
import numpy as np
import pytest

import sourceimg
from sourceimg._utils.warnings import ConvergenceWarning, DataWarning, NoiseWarning


def test_sources_recover_position_orientation_and_time_course(head, two_dipoles):
    posterior, grid = two_dipoles.posterior, head.forward("volume")["source_rr"]
    assert posterior.diagnostics.converged
    assert posterior.n_sources_probability.argmax() == 2
    assert posterior.n_sources_probability.sum() == pytest.approx(1)
    truth = zip(
        posterior.sources, two_dipoles.positions, two_dipoles.moments, (0.095, 0.11), strict=False
    )
    for source, position, moment, peak in truth:
        assert source.probability > 0.99
        assert np.linalg.norm(source.pos - position) < 0.008
        nearest = grid[np.linalg.norm(grid - position, axis=1).argmin()]
        assert np.linalg.norm(source.region(0.9) - nearest, axis=1).min() < 1e-6
        assert source.region_volume(0.9) == pytest.approx(len(source.region(0.9)) * 0.012**3)
        assert source.orientation @ moment > 0.95 * np.linalg.norm(moment)
        time_course = np.linalg.norm(moment) * head.bump(source.times, peak)
        np.testing.assert_allclose(
            source.to_dipole().amplitude, time_course, atol=0.2 * time_course.max()
        )
        lower, upper = source.band(0.99)
        assert np.mean((lower < time_course) & (time_course < upper)) > 0.8
        assert np.max(upper - lower) < time_course.max()
        assert posterior.ball_probability(position, 0.02) > 0.99
    assert posterior.ball_probability([0, 0.04, 0.06], 0.02) < 0.1


def test_filters_have_unit_gain_and_suppress_the_other_source(two_dipoles):
    sources = two_dipoles.posterior.sources[:2]
    responses = np.array([source.filters.mean(axis=0) for source in sources]) @ two_dipoles.fields
    expected = np.diag(np.linalg.norm(two_dipoles.moments, axis=1))
    np.testing.assert_allclose(responses, expected, atol=0.1 * expected.max())


def test_fitted_equals_gain_times_posterior_mean(head, two_dipoles):
    posterior = two_dipoles.posterior
    expected = mne.EvokedArray(
        head.forward("volume")["sol"]["data"] @ posterior.cm("vector").data.reshape(-1, 9),
        head.info,
    ).set_eeg_reference()
    std = head.std[:, None]
    np.testing.assert_allclose(posterior.fitted().data / std, expected.data / std, atol=1e-4)
    residual = posterior.residual()
    np.testing.assert_allclose(residual.times, posterior.times)
    assert 0.9 < np.mean((residual.data / std) ** 2) < 1.6
    total = np.sum(((residual.data + expected.data) / std) ** 2)
    assert posterior.explained_variance == pytest.approx(
        1 - np.sum((residual.data / std) ** 2) / total, abs=1e-4
    )


def test_fit_hbm_matches_quadrature_for_one_location(head):
    """With explicit settings, in physical units, through the public call."""
    selection = mne.VolSourceEstimate(np.ones((1, 1)), [np.array([3])], 0, 1)
    forward = mne.forward.restrict_forward_to_stc(head.forward("discrete"), selection)
    picks, alpha, beta = mne.pick_types(head.info, meg=True), 1.5, 1e-17
    gain = 2 * forward["sol"]["data"][picks] / head.std[picks, None]
    evoked = head.evoked(
        lambda t: np.outer(forward["sol"]["data"] @ [4e-9, 2e-9, 0], t * 0 + 1), noise=0.5
    ).pick(picks)
    evoked.nave = 4
    data = 2 * evoked.data[:, 60] / head.std[picks]

    variances = beta * np.logspace(-3, 6, 2000)
    precision = gain.T @ gain + np.eye(3) / variances[:, None, None]
    means = np.linalg.solve(precision, gain.T @ data)
    log_weights = means @ (gain.T @ data) / 2 - np.linalg.slogdet(precision)[1] / 2
    log_weights -= (alpha + 1.5) * np.log(variances) + beta / variances
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = weights @ means
    variance = weights @ (
        np.trace(np.linalg.inv(precision), axis1=1, axis2=2) + np.sum((means - mean) ** 2, axis=1)
    )

    for sampler in ("collapsed", "gibbs"):
        posterior = sourceimg.fit_hbm(
            evoked,
            forward,
            head.cov,
            tmin=0.1,
            tmax=0.1,
            alpha=alpha,
            beta=beta,
            calibrate=False,
            sampler=sampler,
            rng=0,
        )
        np.testing.assert_allclose(
            posterior.cm("vector").data.ravel(), mean, atol=0.05 * np.sqrt(variance)
        )
        assert posterior.std().data.item() == pytest.approx(np.sqrt(variance), rel=0.08)


def test_fit_hbm_is_reproducible_for_any_n_jobs(two_dipoles):
    def compute_mean(**options):
        return sourceimg.fit_hbm(*two_dipoles.inputs, **two_dipoles.window, **options).cm().data

    np.testing.assert_array_equal(compute_mean(rng=0, n_jobs=1), two_dipoles.posterior.cm().data)
    unseeded = sourceimg.fit_hbm(*two_dipoles.inputs, **two_dipoles.window)
    assert not np.array_equal(unseeded.cm().data, two_dipoles.posterior.cm().data)
    np.testing.assert_array_equal(compute_mean(rng=unseeded.settings["seed"]), unseeded.cm().data)


def test_fit_hbm_is_invariant_to_unit_scale(two_dipoles):
    evoked, forward, cov = (item.copy() for item in two_dipoles.inputs)
    evoked.data *= 1e6
    cov["data"] *= 1e12
    with pytest.warns(RuntimeWarning, match="the currents will not be in A·m"):
        scaled = sourceimg.fit_hbm(evoked, forward, cov, rng=0, **two_dipoles.window)
    for actual, expected in zip(scaled.sources[:2], two_dipoles.posterior.sources[:2], strict=True):
        np.testing.assert_allclose(actual.pos, expected.pos, atol=1e-3)
        np.testing.assert_allclose(
            actual.moment / 1e6, expected.moment, atol=0.03 * expected.moment.max()
        )


@pytest.mark.parametrize("estimate", ["nm", "map"])
def test_nm_and_map_keep_high_probability_sources(head, two_dipoles, estimate):
    peaks = getattr(two_dipoles.posterior, estimate)().data.max(axis=1)
    strong = head.forward("volume")["source_rr"][peaks > 5e-9]
    distances = np.linalg.norm(strong[:, None] - two_dipoles.positions, axis=2)
    assert distances.min(axis=0).max() < 0.013
    assert distances.min(axis=1).max() < 0.02


def test_fit_hbm_warns_at_max_steps(two_dipoles):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        posterior = sourceimg.fit_hbm(
            *two_dipoles.inputs, **two_dipoles.window, sampler="gibbs", max_steps=1, rng=0
        )
    assert not posterior.diagnostics.converged
    assert "NOT CONVERGED" in repr(posterior)


def test_warnings_report_missing_sources_and_noise_mismatch(head, two_dipoles):
    def get_warning_types(evoked):
        posterior = sourceimg.fit_hbm(evoked, *two_dipoles.inputs[1:], rng=0, **two_dipoles.window)
        return [type(warning) for warning in posterior.warnings]

    assert two_dipoles.posterior.warnings == ()
    assert get_warning_types(head.evoked(lambda times: 0.0)) == [DataWarning]
    scaled = mne.EvokedArray(10 * two_dipoles.evoked.data, head.info, tmin=-0.2)
    assert get_warning_types(scaled) == [NoiseWarning]


def test_to_arviz_exports_traces(two_dipoles):
    diagnostics = two_dipoles.posterior.diagnostics
    exported = diagnostics.to_arviz().posterior
    assert exported.sizes["chain"] == 4
    np.testing.assert_array_equal(exported["source2_x"], diagnostics.traces["source2_x"])


def test_fit_hbm_excludes_locations_with_zero_weight(head, two_dipoles):
    grid = head.forward("volume")["source_rr"]
    allowed = np.linalg.norm(grid - two_dipoles.positions[0], axis=1) > 0.013
    evoked = head.evoked(lambda t: 0.2 * two_dipoles.fields[:, :1] * head.bump(t))
    posterior = sourceimg.fit_hbm(
        evoked, *two_dipoles.inputs[1:], weights=allowed, rng=0, **two_dipoles.window
    )
    for estimate in (posterior.cm(), posterior.map(), posterior.probability()):
        assert not estimate.data[~allowed].any()
    assert posterior.ball_probability(two_dipoles.positions[0], 0.025) > 0.9
    with pytest.raises(ValueError, match="one for each location"):
        sourceimg.fit_hbm(*two_dipoles.inputs, weights=allowed[1:])


def test_apply_passes_activity_at_and_away_from_the_sources(head, two_dipoles):
    grid = head.forward("volume")["source_rr"]
    for position in (*two_dipoles.positions, [0.01, -0.05, 0.06], [-0.01, 0.05, 0.07]):
        field = head.fields([position], [[30e-9, 30e-9, 0]])
        raw = mne.io.RawArray(field * np.sin(2 * np.pi * np.arange(400) / 20), head.info)
        power = two_dipoles.posterior.operator.compute_band_power(raw, 8, 12).data
        assert np.linalg.norm(grid[power.argmax()] - position) < 0.015


def test_apply_is_linear(two_dipoles):
    posterior, evoked = two_dipoles.posterior, two_dipoles.evoked
    whole = posterior.apply(evoked, "vector")
    trials = mne.EpochsArray([evoked.data, -3 * evoked.data], evoked.info, tmin=evoked.tmin)
    second = posterior.apply(trials.reorder_channels(evoked.ch_names[::-1]), "vector")[1]
    np.testing.assert_allclose(second.data, -3 * whole.data, atol=1e-16)
    raw = mne.io.RawArray(np.tile(evoked.data, 6), evoked.info).set_eeg_reference(["Cz"])
    np.testing.assert_allclose(
        posterior.apply(raw).data, np.tile(whole.magnitude().data, 6), atol=1e-16
    )
    with pytest.raises(ValueError, match="lack Cz"):
        posterior.apply(evoked.copy().drop_channels("Cz"))
    with pytest.raises(ValueError, match="projections applied"):
        posterior.apply(evoked.copy().add_proj(mne.compute_proj_evoked(evoked)).apply_proj())


@pytest.mark.parametrize("length", [None, 0.05])
def test_fit_hbm_separates_brief_and_sustained_sources(head, two_dipoles, length):
    def make_time_courses(t):
        return [0.5 * head.bump(t, 0.15, 0.1) * (t > 0), 0.6 * head.bump(t, 0.22, 0.008)]

    evoked = head.evoked(lambda t: two_dipoles.fields @ make_time_courses(t))
    posterior = sourceimg.fit_hbm(evoked, *two_dipoles.inputs[1:], tmin=0, window=length, rng=0)
    assert (len(posterior.windows) == 1) == (length is None)
    probable = [source for source in posterior.sources if source.probability > 0.9]
    np.testing.assert_allclose(
        [source.pos for source in probable], two_dipoles.positions, atol=0.01
    )
    grid = head.forward("volume")["source_rr"]
    filtered = posterior.apply(evoked, "vector").crop(0, None).data
    for source, moment, time_course in zip(
        probable, two_dipoles.moments, make_time_courses(posterior.times), strict=True
    ):
        expected = np.linalg.norm(moment) * time_course
        np.testing.assert_allclose(source.moment, expected, atol=0.35 * expected.max())
        near = np.linalg.norm(grid - source.pos, axis=1) < 0.025
        assert (source.orientation @ filtered[near].sum(axis=0))[
            time_course.argmax()
        ] == pytest.approx(expected.max(), rel=0.3)
    for window in posterior.windows:
        probability = window.ball_probability(two_dipoles.positions[1], 0.02)
        if window.times[0] < 0.215 and window.times[-1] > 0.225:
            assert probability > 0.9
        elif window.times[-1] < 0.19:
            assert probability < 0.5


def test_fit_hbm_on_cortex_gives_label_and_mni_coordinates(head):
    forward = mne.convert_forward_solution(head.forward("surface"), force_fixed=True)
    left, grid = forward["src"][0], forward["source_rr"]
    centre = np.linalg.norm(grid - [-0.04, 0, 0.07], axis=1).argmin()
    # One vertex and its ring of neighbours.
    triangles = left["use_tris"]
    ring = np.unique(triangles[(triangles == left["vertno"][centre]).any(axis=1)])
    field = forward["sol"]["data"][:, np.searchsorted(left["vertno"], ring)].sum(axis=1)
    field *= 100 / np.linalg.norm(field / head.std)
    evoked = head.evoked(lambda t: np.outer(field, head.bump(t)))
    posterior = sourceimg.fit_hbm(
        evoked, forward, head.cov, tmin=0.09, tmax=0.11, extent=True, rng=0
    )
    assert posterior.label_probability(mne.Label(ring, hemi="lh")) > 0.98
    assert posterior.label_probability(mne.Label(ring, hemi="rh")) < 0.1
    row = posterior.table(subjects_dir=head.subjects_dir)[0]
    in_mri = mne.transforms.apply_trans(
        mne.transforms.invert_transform(forward["mri_head_t"]), posterior.sources[0].pos
    )
    np.testing.assert_allclose([row[f"mni_{axis}_mm"] for axis in "xyz"], 1e3 * in_mri, atol=0.1)
    assert row["area_low_cm2"] == pytest.approx(1e4 * posterior.sources[0].area_interval()[0])


def test_region_covers_the_source_as_often_as_it_says(head):
    """Dipoles off the grid, displaced as the template's prior says."""
    rng, forward, n_cases = np.random.default_rng(0), head.forward("volume"), 24
    apparent = rng.uniform(-0.03, 0.03, (n_cases, 3)) + [0, 0, 0.05]
    fields = head.fields(apparent, rng.standard_normal((n_cases, 3)))[-64:]
    fields *= 60 / np.linalg.norm(fields - fields.mean(axis=0), axis=0)
    grid, info = forward["source_rr"], mne.pick_info(head.info, np.arange(-64, 0) % len(head.std))
    covered = []
    for position, field in zip(rng.normal(apparent, 0.005), fields.T, strict=True):
        evoked = mne.EvokedArray(1e-6 * rng.normal(field)[:, None], info)
        source = sourceimg.fit_hbm(evoked, forward, head.cov, rng=rng).sources[0]
        nearest = grid[np.linalg.norm(grid - position, axis=1).argmin()]
        covered.append([(source.region(level) == nearest).all(1).any() for level in (0.5, 0.9)])
    half, most = np.mean(covered, axis=0)
    # About two binomial standard errors.
    assert 0.3 < half < 0.75
    assert most > 0.78
