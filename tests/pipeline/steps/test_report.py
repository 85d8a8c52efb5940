import re
from urllib.parse import unquote

import pytest


@pytest.mark.parametrize("subjects", ['["a"]', '["a", "b"]'])
def test_render_subject_report_links_to_titled_scenes_and_group(study, monkeypatch, subjects):
    for module in ("subject", "group"):
        monkeypatch.setattr(f"sourceimg.report.{module}.render_figure", lambda *_: "")
        monkeypatch.setattr(f"sourceimg.report.{module}.render_scene_image", lambda *_: "")
    study.edit('["a", "b"]\nreport = false', subjects)
    study.edit('soft = "soft"\n\n[contrasts]\nforce = ["hard", "soft"]', "")
    study.edit('spacing = "ico3"', "spacing = 0.02")
    assert not study.run().failures
    names = {path.name.partition("_desc-")[2] for path in study.out.glob("sub-a/eeg/*")}
    assert {"hard_view.h5", "hard_scene.html", "hard+sloreta_map.nii.gz"} < names

    def follow_link(path, text):
        (url,) = re.findall(f'href="([^"]*)">{text}</a>', path.read_text(encoding="utf-8"))
        return (path.parent / unquote(url)).resolve()

    main, report = study.out / "report.html", study.out / "sub-a/eeg/sub-a_task-touch_report.html"
    for path in [report] if "b" in subjects else [report, main]:
        assert "<title>Subject a: hard</title>" in follow_link(path, "3D page: hard").read_text(
            "utf-8"
        )
    if "b" in subjects:
        assert follow_link(report, "Group report") == main.resolve()
