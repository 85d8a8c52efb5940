import numpy as np
import pytest

from sourceimg import template_subjects_dir
from sourceimg.report.data import ClusterTest, GroupReportData
from sourceimg.report.group import make_group_report
from sourceimg.viz.figures.group import plot_label_time_courses
from sourceimg.viz.scene.head import HeadGeometry


def test_make_group_report_lists_tests_maps_sources_and_failures(left):
    stc, row = left.compute_sloreta("surface"), left.find_nearest("surface")
    head = HeadGeometry.from_forward(
        left.make_source_space("surface"), "fsaverage", template_subjects_dir()
    )
    t = stc.copy()
    t.data[row, 4] = -99
    clusters = [(np.array([0]), np.array([5])), (np.array([3, 4]), np.array([row, row]))]
    group = GroupReportData(
        "Group",
        ["<i>a", *"bcdefg"],
        head,
        {"<i>tones": {"sloreta": stc}},
        [{"subject": "<i>a", "condition": "<i>$_$", **left.condition.table[0]}],
        [ClusterTest("<i>contrast", "sloreta", t, clusters, np.array([0.6, 0.02]))],
        {"_$_$": (["<i>label"], stc.times, np.tile(stc.data[:1], (7, 1, 1)), "sloreta")},
        failures={"h": "<i>no file"},
        links={"<i>a": 'javascript:x"/report.html'},
    )
    html = "".join(make_group_report(group).html)
    point = left.head.anatomy.to_mri(left.forward("surface")["source_rr"][row])[0]
    mni = "".join(f"<td>{value:z.0f}</td>" for value in 1e3 * point)
    probability = left.condition.table[0]["probability"]
    order = [
        "h was excluded: &lt;i&gt;no file",
        'href="javascript%3Ax%22/report.html"',
        "1 of 2 clusters has p &lt; 0.05.</p>",
        f"<td>0.02</td><td>95</td><td>100</td><td>1</td><td>-99.0</td>{mni}",
        "mean on the template",
        f"<td>&lt;i&gt;a</td><td>&lt;i&gt;$_$</td><td>1</td><td>{probability:.2f}</td>",
        "standard error",
    ]
    assert sorted(order, key=html.index) == order
    assert "<i>" not in html


def test_make_group_report_lists_subjects_without_averages():
    html = "".join(make_group_report(GroupReportData("Group", ["a"], links={"a": "a.html"})).html)
    assert '<a href="a.html">a</a>' in html


def test_make_group_report_states_subject_and_trial_counts_in_methods():
    definitions = {
        "rare": ("condition", "rare: 40 (35 to 42)"),
        "frequent": ("condition", "frequent: 160"),
        "oddball": ("rare − frequent", "rare: 40 (35 to 42); frequent: 160"),
    }
    methods = make_group_report(GroupReportData("G", ["a", "b"], definitions=definitions)).html[-1]
    assert "included 2 subjects." in methods
    assert "per subject was 40 (35 to 42) for “rare” and 160 for “frequent”." in methods


def test_plot_label_time_courses_shows_largest_labels_with_standard_error():
    values = 1e-9 * np.random.default_rng(0).uniform(size=(9, 8, 2))
    values[:, 5] += 1e-8
    time_courses = {"tones": ([*"abcde", "cuneus-lh", *"gh"], np.array([0, 0.1]), values, "mne")}
    ax = plot_label_time_courses(time_courses).axes[0]
    assert (ax.get_title(), ax.get_ylabel()) == ("left cuneus", "Current (nAm)")
    top = 1e9 * (values[:, 5].mean(axis=0) + values[:, 5].std(axis=0, ddof=1) / 3).max()
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top)
