"""The reports in a browser."""

from dataclasses import replace

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.analysis.group.design import make_design
from sourceimg.analysis.group.fit import fit_population
from sourceimg.analysis.group.subject import SubjectSources
from sourceimg.report.data import (
    ClusterTest,
    GroupReportData,
    PopulationReportData,
    SpikeReportData,
    SubjectReportData,
)
from sourceimg.report.group import write_group_report
from sourceimg.report.spikes import summarize_spikes
from sourceimg.report.subject import write_subject_report
from sourceimg.viz.scene.head import HeadGeometry

# The number of lines that each table cell's interval occupies.
COUNT_INTERVAL_LINES = """() => [...document.querySelectorAll("#Summary td")].flatMap((cell) => {
  const [start, range] = [cell.textContent.indexOf("["), new Range()];
  if (start < 0) return [];
  range.selectNodeContents(cell);
  range.setStart(cell.firstChild, start);
  return new Set([...range.getClientRects()].map(({ top }) => top)).size;
})"""


def check_first_screen(page, *selectors):
    page.set_viewport_size({"width": 1366, "height": 650})
    for selector in selectors:
        box = page.locator(selector).last.bounding_box()
        assert 0 < box["y"] < box["y"] + box["height"] < 650
    assert not page.locator("#Summary .stacked").count()


def test_write_subject_report_answers_first_and_keeps_its_sections(
    left, opened, check_layout, tmp_path
):
    warned = replace(left.condition, warnings=["The baseline contains a response."])
    conditions = {"standard": left.condition, "1. deviant": warned}
    data = SubjectReportData("A long title " * 8, conditions, left.head)
    write_subject_report(data, tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    check_first_screen(page, ".answer", "#Summary .alert", "#Summary table")
    assert "deviant” from 80 to 120 ms (nave = 1) has one source: in the left" in page.inner_text(
        "#Summary"
    )
    assert page.locator("#Summary .wrapped").count() == 1
    assert page.evaluate(COUNT_INTERVAL_LINES) == [1] * 6

    section, entry = page.locator("#Methods .accordion-body"), page.locator("#toc a").last
    page.click("#show-hide-tags")
    page.locator("label[data-mne-tag=methods] input").dblclick()
    page.keyboard.press("Escape")
    page.locator("#Methods .badge").dblclick(delay=30)
    page.wait_for_timeout(500)  # longer than the animations that these clicks could start
    assert section.is_visible()
    page.locator("#Methods .accordion-button").click()
    section.wait_for(state="hidden")
    entry.click()
    section.wait_for(state="visible")
    check_layout(page)


def test_make_spike_report_describes_each_cluster(left, opened, check_layout, tmp_path):
    forward, info = left.forward("volume"), left.condition.evoked.info
    mni = left.head.anatomy.to_mni(forward["source_rr"])
    foci = [np.linalg.norm(mni - p, axis=1).argmin() for p in ([-60, -25, -12], [35, 25, 35])]
    times, peaks = np.arange(5000) / 200, np.arange(2.0, 23, 3)
    data = 1e-6 * np.random.default_rng(0).standard_normal((64, len(times)))
    for number, peak in enumerate(peaks):
        moment = 6e-7 * np.exp(-0.5 * ((times - peak) / 0.016) ** 2)
        data += np.outer(forward["sol"]["data"][:, 3 * foci[number % 2] + 2], moment)
    raw = mne.io.RawArray(data, info).set_annotations(mne.Annotations(peaks, 0, "spike"))
    result = sourceimg.localize_spikes(raw, "spike", forward, method="dipole-scan")
    sources = left.posterior._source_list
    patch = replace(sources.sources[0], area_draws=np.linspace(10e-4, 20e-4, 101))
    posterior = replace(left.posterior, _source_list=replace(sources, sources=(patch,)))
    first, second = result.clusters
    result = replace(result, clusters=(replace(first, posterior=posterior), second))
    assert "15.0 [10.5, 19.5]" in posterior._repr_html_()
    unclustered = SpikeReportData(replace(result, clusters=()), forward)
    (answer,), *_ = summarize_spikes(unclustered, left.head)
    assert "7 of 7 spikes have a source. The most frequent position (4) is in the left" in answer
    report = sourceimg.viz.make_spike_report(result, forward)
    report.save(tmp_path / "report.html", open_browser=False)

    page = opened(tmp_path / "report.html")
    check_first_screen(page, ".answer", "#Summary table")
    answers = page.locator(".answer").all_inner_texts()
    assert answers[0].startswith("Cluster 1: 4 of 7 spikes arise in the left")
    assert "15.0 cm² (90% credible interval 10.5 to 19.5)" in answers[0]
    assert answers[1].startswith("Cluster 2: 3 of 7 spikes arise in the right frontal lobe")
    captions = page.locator("figcaption").all_inner_texts()
    starts = ["The average of 4", "Onset", "Peak", "Extent", "The average of 3", "Onset", "Peak"]
    assert all(map(str.startswith, captions, starts, strict=False))
    assert ["left" in text for text in captions[1:3] + captions[5:7]] == [True, True, False, False]
    onset, peak = (page.locator(".side-by-side img").nth(i).bounding_box() for i in range(2))
    assert (onset["y"], onset["x"] < peak["x"]) == (peak["y"], True)
    rows = page.locator("#List_of_spikes tbody tr").all_inner_texts()
    assert [float(row.split("\t")[3]) for row in rows] == pytest.approx(peaks, abs=0.006)
    for expected in ("4 Markov chains, which converged", "Lucka F (2014)", "with sLORETA"):
        assert expected in page.inner_text("#Methods")
    check_layout(page)


def test_write_group_report_shows_significant_cluster_and_sources(
    left, opened, check_layout, tmp_path
):
    stc = left.compute_sloreta("surface")
    head = HeadGeometry.from_forward(left.make_source_space("surface"))
    cluster = np.nonzero(0.8 * stc.data.max() < stc.data.T)
    table = [{"subject": name, "condition": "tones"} | left.condition.table[0] for name in "abc"]
    tests = [ClusterTest("difference", "sloreta", stc, [cluster], np.array([0.01]))]
    subject = SubjectSources.from_fit(left.posterior, left.head.anatomy)
    fit = fit_population(dict.fromkeys("abcdef", subject), None, make_design(list("abcdef")), 0)
    population = PopulationReportData(fit.describe(), fit.terms, fit.table(), fit.effect_table())
    group = GroupReportData(
        "Group", list("abcdef"), head, table=table, tests=tests, populations={"N1": population}
    )
    write_group_report(group, tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    check_first_screen(page, ".answer", "#Summary table")
    assert "is significant (p = 0.01). Its strongest cluster peaks in the left" in page.inner_text(
        "#Summary"
    )
    assert fit.sources[0].region.name in page.inner_text("#Summary tbody")
    assert page.get_by_alt_text("each population source").is_visible()
    assert page.get_by_alt_text("significant cluster").is_visible()
    assert page.get_by_alt_text("of all subjects").is_visible()
    assert page.get_by_role("cell", name=table[0]["anatomical_name"]).count() >= 3
    check_layout(page)
