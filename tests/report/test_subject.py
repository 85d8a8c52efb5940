import io
import re
from base64 import b64decode
from dataclasses import replace

import mne
import numpy as np
import pytest
from PIL import Image

from sourceimg import Anatomy, Posterior, fit_conditions, fit_hbm
from sourceimg.report.answers import describe_atlas
from sourceimg.report.data import JointReportData, SubjectReportData
from sourceimg.report.methods import describe_averages, describe_inverse_methods
from sourceimg.report.subject import make_subject_report
from sourceimg.report.tables import list_peaks
from sourceimg.viz.figures.sensors import plot_fit, plot_noise


def render_html(left, **conditions):
    return "".join(make_subject_report(SubjectReportData("A title", conditions, left.head)).html)


def refit_condition(left, evoked, cov, **options):
    posterior = fit_hbm(evoked, left.forward("volume"), cov, rng=0, **left.window, **options)
    maps = {"hbm-cm": posterior.cm()}
    return replace(left.condition, maps=maps, posterior=posterior, table=posterior.table())


def make_linear_condition(left):
    maps = {"sloreta": left.condition.maps["sloreta"]}
    return replace(left.condition, maps=maps, posterior=None, table=[], drop_log=())


def test_describe_atlas_names_the_parcellation(real_data):
    def describe_subject(name):
        anatomy = Anatomy("sample", real_data(f"{name}/subjects"), mne.Transform("mri", "head"))
        return describe_atlas(anatomy).text

    assert "borrowed from the parcellation of the fsaverage" in describe_subject("mne_sample")
    assert "are from the parcellation of the subject" in describe_subject("mne_sample_full")


def test_make_subject_report_leads_with_distributed_activity(left, monkeypatch):
    current = left.posterior.cm()
    current.data[:] = 0
    current.data[left.head.anatomy.to_mni(left.head.positions)[:, 0] > 40] = 2e-9
    monkeypatch.setattr(Posterior, "distributed", lambda _: current)
    monkeypatch.setattr(Posterior, "distributed_fraction", np.array([0.2, 0.8]))
    monkeypatch.setattr(Posterior, "model_error", np.array([0.07, 0.07]))
    monkeypatch.setattr(Posterior, "discounted_channels", ("Cz",))
    html = render_html(left, tones=left.condition)
    order = [
        "is distributed: up to 80%",
        "<th>MNI x</th>",
        'alt="The distributed current.',
        'alt="The sources.',
        f"The noise variance is {left.posterior.noise_level[0]:.3g} times",
        "head-model error is 7% of",
        "Distributed activity has 20% to 80%",
        "outlier channels: Cz.",
    ]
    assert sorted(order, key=html.index) == order
    png = re.search(r'alt="The distributed current[^>]*base64,([^"]*)"', html)[1]
    image = np.asarray(Image.open(io.BytesIO(b64decode(png))).convert("RGB"), int)
    columns = np.nonzero(np.ptp(image[: len(image) // 2], axis=-1) > 60)[1]
    assert columns.min() > image.shape[1] / 2  # the panels of the right hemisphere


def test_write_subject_report_orders_sections(left, report_file, pixels, orange):
    html = report_file.read_text(encoding="utf-8")
    order = [
        "has one source: in the left",
        "&lt;i&gt;caution",
        "<th>MNI x</th>",
        f"<td>1</td><td>{left.posterior.sources[0].probability:.2f}</td><td>left",
        'class="figure-img',
        "90% credible band",
        "The most probable number is 1",
        "variance in the window",
        "<td>sLORETA</td>",
        "The shaded window",
        "Drop reasons",
        "The whitened power",
        'id="Coregistration"',
        "Converged: over",
        "Data were filtered. Sources were estimated from 80 to 120 ms",
        "Pascual-Marqui RD (2002)",
    ]
    assert sorted(order, key=html.index) == order
    first = re.search(r'class="figure-img[^>]*base64,([^"]*)"', html)[1]
    assert len(orange(pixels(b64decode(first)))[0]) > 500


def test_write_subject_report_escapes_user_text(report_file):
    html = report_file.read_text(encoding="utf-8")
    for text in ("title", "step", "text", "Data", "heading", "cell", "Author", "$_^$"):
        assert f"<i>{text}" not in html
        assert f"&lt;i&gt;{text}" in html


def test_make_subject_report_shows_common_warnings_once(left):
    condition = replace(make_linear_condition(left), warnings=["Of both."])
    html = render_html(
        left, first=condition, second=replace(condition, warnings=["Of both.", "Of one."])
    )
    order = ["map of “first”", "map of “second”", "<li>Of both.", "<li>“second”: Of one."]
    assert sorted(order, key=html.index) == order
    assert html.count("Of both.") == 1


def test_make_subject_report_summarizes_a_joint_fit_alone(left):
    conditions = {"a": left.condition.evoked, "b": left.condition.evoked.copy()}
    conditions["b"].data *= 0.5
    result = fit_conditions(conditions, left.forward("volume"), left.cov, rng=0, **left.window)
    joint = JointReportData(result, {"difference": {"a": 1, "b": -1}})
    report = make_subject_report(SubjectReportData("A title", {}, left.head, joint_fits=[joint]))
    summary, *_, methods = report.html
    assert f"<td>{result.table()[0]['anatomical_name']}</td>" in summary
    for expected in ("trials of “b”", "4 Markov chains", "Lucka F (2014)"):
        assert expected in methods


def test_make_subject_report_warns_of_pure_noise(left):
    evoked = left.condition.evoked.copy()
    evoked.data = 3e-7 * np.random.default_rng(1).standard_normal(evoked.data.shape)
    html = render_html(left, noise=refit_condition(left, evoked, left.cov))
    assert html.index("No source has a probability above 0.5") < html.index('class="figure-img')


def test_all_warnings_and_methods_report_nonconvergence(left):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        condition = refit_condition(
            left, left.condition.evoked, left.cov, sampler="gibbs", max_steps=1
        )
    assert "did not converge" in condition.all_warnings[0]
    assert "chains, which did not converge" in describe_inverse_methods([condition])[1].methods


def test_all_warnings_include_covariance_mismatch(left):
    cov = mne.make_ad_hoc_cov(left.condition.evoked.info, std={"eeg": 3e-8})
    assert (
        "times the variance of noise_cov"
        in refit_condition(left, left.condition.evoked, cov).all_warnings[0]
    )


def test_plot_noise_shows_unit_whitened_power(left):
    evoked = left.condition.evoked.copy().crop(tmax=0)
    evoked.data /= 2
    evoked.nave = 4
    spectrum, power = plot_noise(left.cov, {"noise": evoked}).axes
    assert 10 ** spectrum.lines[0].get_ydata() == pytest.approx(0.3)
    assert np.mean(10 ** power.lines[0].get_ydata()) == pytest.approx(1, rel=0.1)


def test_plot_fit_returns_none_without_positions(left):
    fitted = left.posterior.fitted().set_montage(None)
    assert plot_fit(fitted, fitted) is None


def test_posterior_table_has_mni_coordinates_on_template(left):
    row = left.posterior.table()[0]
    assert [row[f"mni_{axis}_mm"] for axis in "xyz"] == pytest.approx(1e3 * left.mni, abs=3)


def test_list_peaks_uses_vector_magnitude(left):
    vectors = left.posterior.cm("vector")
    tables = [
        list_peaks(replace(left.condition, maps={"hbm-cm": stc}), left.head.anatomy)
        for stc in (vectors, vectors.magnitude())
    ]
    assert tables[0] == tables[1]


@pytest.mark.parametrize(
    ("nave", "drop_log", "expected"),
    [
        (2, ((), ("EOG",), ("IGNORED",), ()), "2 of 3 trials"),
        (60, (), "60 trials"),
        (7.5, (), "an effective number of 7.5 trials"),
    ],
)
def test_describe_averages_states_trial_counts(left, nave, drop_log, expected):
    evoked = left.condition.evoked.copy()
    evoked.nave = nave
    condition = replace(left.condition, evoked=evoked, drop_log=drop_log)
    assert f"comprised {expected} for “a”" in describe_averages({"a": condition}).methods
