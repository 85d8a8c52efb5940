import numpy as np
import pytest
from scipy import stats

import sourceimg
from sourceimg.analysis.group.design import make_design
from sourceimg.analysis.group.effects import iter_measurements
from sourceimg.analysis.group.fit import fit_population
from sourceimg.analysis.group.subject import N_DRAWS, SubjectSources

LEFT, RIGHT = np.array([-0.05, -0.022, 0.008]), np.array([0.04, -0.025, 0.055])
COUNTS = np.array([20.0, 160.0])


def make_subject(positions, amplitudes, rng, std=0.004, probability=1.0, trial_std=3.0):
    """``amplitudes`` are in nAm, for each source in the conditions a and b."""
    shape = len(positions), 2
    noise = rng.standard_normal((*shape, N_DRAWS))
    noise += rng.standard_normal((*shape, 1)) - noise.mean(axis=-1, keepdims=True)
    noise /= np.sqrt(COUNTS)[:, None]
    return SubjectSources(
        np.array(["a", "b"]),
        COUNTS,
        np.full(len(positions), probability),
        np.reshape(positions, (-1, 3)) + rng.normal(0, std, (len(positions), 3)),
        np.tile(std**2 * np.eye(3), (len(positions), 1, 1)),
        1e-9 * (np.reshape(amplitudes, (*shape, 1)) + trial_std * noise),
        0.1 + 0.01 * noise,
    )


def fit_subjects(subjects, **design):
    by_name = {str(index): subject for index, subject in enumerate(subjects)}
    return fit_population(by_name, None, make_design(list(by_name), **design), 0)


@pytest.fixture(scope="module")
def group():
    """All have the left source, with effects of group and age. Only patients have the right one."""
    rng, labels, subjects = np.random.default_rng(0), ["control", "patient"] * 12, []
    ages = rng.uniform(20, 60, 24)
    for index, age in enumerate(ages):
        effect = 4 + 3 * (index % 2 - 0.5) + 0.1 * (age - ages.mean()) + rng.normal(0, 0.5)
        positions = np.array([LEFT, RIGHT][: 1 + index % 2])
        amplitudes = [[10 + effect, 10], [8, 8]][: len(positions)]
        options = {"std": 0.015, "probability": 0.4} if index == 0 else {}
        scatter = rng.normal(0, 0.008, positions.shape)
        subjects.append(make_subject(positions + scatter, amplitudes, rng, **options))
    return subjects, fit_subjects(subjects, between=labels, covariates={"age": ages})


def test_fit_population_recovers_positions_spread_and_prevalence(group):
    left, right = group[1].sources
    for index, (source, prevalence) in enumerate(((left, 1), (right, 0.5))):
        positions = [item.positions[index] for item in group[0][1:] if len(item.positions) > index]
        assert np.linalg.norm(source.pos - np.mean(positions, axis=0)) < 0.002
        assert source.spread.interval(0.99)[0] < 0.008 < source.spread.interval(0.99)[1]
        assert source.prevalence.interval()[0] < prevalence <= source.prevalence.interval()[1]
    assert right.subject_sources.tolist() == [-1, 1] * 12
    assert right.get_effect("", "prevalence", "patient - control").is_robust


@pytest.mark.parametrize(
    ("term", "expected"), [("mean", 4), ("patient - control", 3), ("age", 0.1)]
)
def test_fit_population_recovers_each_term(group, term, expected):
    effect = group[1].sources[0].get_effect("a - b", term=term)
    lower, upper = 1e9 * np.array(effect.interval(0.99))
    assert 0 < lower < expected < upper < 2 * expected
    assert effect.is_robust


def test_fit_population_sharpens_a_weak_subject(group):
    subjects, result = group
    source = result.sources[0]
    assert source.membership[0] > 0.9
    before, after = subjects[0].positions[0] - LEFT, source.subject_positions[0] - LEFT
    assert np.linalg.norm(after) < 0.6 * np.linalg.norm(before)


def test_describe_names_the_region_and_the_direction(group):
    text = group[1].describe()[0]
    assert "in the left" in text
    assert "24 of 24 subjects" in text
    assert "stronger in a than in b" in text


def test_fit_population_finds_no_source_among_unrelated_subjects():
    rng = np.random.default_rng(0)
    positions = [rng.uniform(-0.06, 0.06, (index % 3, 3)) for index in range(10)]
    result = fit_subjects([make_subject(p, np.full((len(p), 2), 9), rng) for p in positions])
    assert not result.sources
    assert "10 subjects cannot settle" in result.describe()[0]


def test_fit_population_flags_an_effect_that_depends_on_one_subject():
    rng, effects = np.random.default_rng(0), [0.5, 1.0, 1.5, 2.0, 2.5]
    assert (
        stats.ttest_1samp(effects, 0).pvalue
        < 0.04
        < stats.ttest_1samp(effects[:3] + effects[4:], 0).pvalue
    )
    result = fit_subjects(
        [make_subject([LEFT], [20 + e, 20], rng, trial_std=0.01) for e in effects]
    )
    effect = result.sources[0].get_effect("a - b")
    assert (effect.is_credible, effect.is_robust) == (True, False)
    assert "5 subjects cannot settle" in result.describe()[0]


def test_iter_measurements_has_no_bias_from_unequal_trial_counts():
    rng = np.random.default_rng(0)
    subject = make_subject(np.zeros((4000, 3)), np.full((4000, 2), 10), rng, trial_std=10)
    measurements = iter_measurements([subject], {"a - b": {"a": 1, "b": -1}})
    (data,) = (item for item in measurements if item.measure == "relative amplitude")
    values, variances = data.values[0, 1:], data.variances[0, 1:]
    # The uncorrected ratio has a bias of -0.025, and the standard error is 0.004.
    assert np.average(values, weights=1 / variances) == pytest.approx(0, abs=0.012)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"between": ["x", "y"]}, "one value for each of the 4"),
        ({"between": list("xxxx")}, "for every subject"),
        ({"between": {"a": "x", "b": "y", "c": "x"}}, "no finite value for subject d"),
        ({"covariates": {"age": [1, 2, "89+", 4]}}, "mixes numbers with text"),
        ({"between": list("xxyy"), "covariates": {"dose": [0, 0, 5, 5]}}, "collinear"),
        ({"between": list("wxyz")}, "at least 5 subjects"),
    ],
)
def test_make_design_rejects_bad_columns(design, message):
    with pytest.raises(ValueError, match=message):
        make_design("abcd", **design)


def test_fit_group_rejects_other_types():
    with pytest.raises(TypeError, match=r"posteriors\[0\] is of type dict.*fit_conditions"):
        sourceimg.fit_group([{"a": None}])
