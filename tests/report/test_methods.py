import ast
from dataclasses import replace
from pathlib import Path

import sourceimg
from sourceimg.inverse.registry import METHODS, InverseMethod, Unit
from sourceimg.report.methods import describe_inverse_methods


def test_make_report_describes_newly_registered_method(left, monkeypatch):
    method = InverseMethod(
        name="new",
        label="New label",
        fit_function="",
        description="a new estimate (Author, 2000)",
        citations=("Author A (2000). Title.",),
        unit=Unit("New unit", 2.0),
    )
    monkeypatch.setitem(METHODS, "new", method)
    stc = left.condition.maps["sloreta"]
    (panel,) = sourceimg.viz.plot_estimate(stc, left.forward("volume"), method="new").panels
    assert (panel.title, panel.scale.label) == ("New label", "New unit")
    assert panel.scale.high == 2 * stc.data.max().astype("float32")
    html = "".join(sourceimg.viz.make_report(left.posterior, {"new": stc}).html)
    for expected in ("<td>New label</td>", method.description, *method.citations):
        assert expected in html


def test_describe_inverse_methods_states_only_recorded_options_once(left):
    maps = dict.fromkeys(["sloreta", "mne"], left.condition.maps["sloreta"])
    condition = replace(left.condition, maps=maps)
    assert "λ²" not in describe_inverse_methods([condition])[-1].methods
    condition = replace(condition, settings={"lambda2": 0.25, "loose": 1.0})
    assert describe_inverse_methods([condition])[-1].methods.count("λ² = 0.25") == 1


def test_viz_and_report_contain_no_method_name():
    package = Path(sourceimg.__file__).parent
    assert not [
        (path.name, node.value)
        for path in [*package.glob("viz/**/*.py"), *package.glob("report/*.py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and node.value in METHODS
        if (path.name, node.value) != ("methods.py", "mne")  # the distribution's name
    ]
