import mne
import numpy as np
import pytest
from scipy import stats

from sourceimg.analysis.group.cluster_test import (
    project_on_principal_axes,
    remove_other_terms,
    run_cluster_test,
)
from sourceimg.analysis.group.design import make_design


def make_line_graph(n):
    return mne.stats.combine_adjacency(n), np.outer(np.arange(n), [1, 0, 0])


def test_project_on_principal_axes_is_invariant_to_sign_flips():
    vectors = np.random.default_rng(0).standard_normal((6, 20, 3, 4))
    signs = np.array([1, -1, -1, 1, -1, 1])[:, None, None]
    flipped = project_on_principal_axes(signs[..., None] * vectors, *make_line_graph(20))
    np.testing.assert_allclose(
        flipped, signs * project_on_principal_axes(vectors, *make_line_graph(20))
    )


def test_project_on_principal_axes_orients_neighbours_consistently():
    angles = np.linspace(0, 2 * np.pi, 30)
    vectors = np.c_[0 * angles, np.cos(angles), np.sin(angles)][None, ..., None]
    assert abs(project_on_principal_axes(vectors, *make_line_graph(30)).mean()) == pytest.approx(1)


def test_run_cluster_test_controls_the_false_positive_rate():
    rng, (adjacency, positions) = np.random.default_rng(0), make_line_graph(12)
    n_false_positives = 0
    for _ in range(100):
        differences = project_on_principal_axes(
            rng.standard_normal((6, 12, 3, 3)), adjacency, positions
        )
        result = run_cluster_test(
            differences, adjacency, np.ones((6, 1)), 0, threshold=0.1, permutations=32, rng=0
        )
        n_false_positives += (result.p_values <= 0.125).any()
    assert 4 <= n_false_positives <= 22  # 99% of binomial counts around 12.5


def run_design_test(values, design, term, permutations=2):
    residuals, (adjacency, _) = remove_other_terms(values, design, term), make_line_graph(12)
    options = {"threshold": 0.1, "permutations": permutations, "rng": 0}
    return run_cluster_test(residuals, adjacency, design, term, **options)


def test_run_cluster_test_computes_the_t_values_of_scipy():
    rng = np.random.default_rng(0)
    values, ages = 3 + rng.standard_normal((9, 12, 2)), rng.uniform(20, 80, 9)
    groups = make_design("abcdefghi", list("xxxxyyyyy")).matrix
    expected = stats.ttest_ind(values[4:], values[:4]).statistic
    np.testing.assert_allclose(run_design_test(values, groups, 1).t, expected)
    slopes = make_design("abcdefghi", covariates={"age": ages}).matrix
    expected = stats.linregress(ages, values[:, 5, 1])
    actual = run_design_test(values, slopes, 1).t[5, 1]
    assert actual == pytest.approx(expected.slope / expected.stderr)


def test_run_cluster_test_ignores_the_effects_of_other_terms():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], [5, 9])
    ages = 10 * groups + rng.normal(40, 8, 14)
    design = make_design("abcdefghijklmn", groups, {"age": ages}).matrix

    def compute_p_value(effect):
        values = rng.standard_normal((14, 12, 2)) + (ages + effect * groups)[:, None, None]
        return run_design_test(values, design, 1, 40).p_values.min(initial=1)

    assert sum(compute_p_value(0) <= 0.1 for _ in range(60)) <= 13  # 99.8% of binomial counts
    assert compute_p_value(3) <= 0.05
