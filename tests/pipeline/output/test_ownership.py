import json
import shutil

import pytest

from sourceimg.pipeline.run import run_study


def read_results(root):
    paths = [path for pattern in ("[!.]*", "[!.]*/**/*") for path in root.glob(pattern)]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


def read_archive(root):
    (directory,) = root.glob(".outdated/*")
    return read_results(directory)


def test_run_study_archives_departed_subjects_and_the_group(study):
    before = read_results(study.out)
    study.edit('["a", "b"]', '["a"]')
    assert not study.run().failures
    assert [path.name for path in study.out.glob("[!.]*/")] == ["sub-a"]
    expected = {k: v for k, v in before.items() if k.startswith(("sub-b", "group"))}
    assert read_archive(study.out) == expected


def test_run_study_retires_the_group_of_a_departed_subject_even_if_all_fail(study):
    study.edit('["a", "b"]', '["a", "c"]')
    study.edit("tmax = 0.12", "tmax = 0.3")
    assert "sub-a_task-touch_* are from an earlier run" in study.run().text
    assert [path.name for path in study.out.glob("[!.]*/")] == ["sub-a"]


def test_run_study_never_replaces_an_edited_table(study):
    table = study.out / "group/task-touch_sources.tsv"
    table.write_text(edited := table.read_text().replace("hard", "HARD"))
    description = study.out / "dataset_description.json"
    description.write_text('{"Authors": ["A"]}')
    summary = study.run()
    assert not summary.failures
    assert f"{table} was edited" in summary.text
    study.edit('["sloreta"]', '["mne"]')
    study.edit("report = false", 'report = false\ntitle = "Another"')
    assert f"{table} was edited" in study.run().failures["group"]
    assert (table.read_text(), description.read_text()) == (edited, '{"Authors": ["A"]}')
    table.unlink()
    summary = study.run()
    assert (summary.failures, summary.computed) == ({}, ())
    assert "\tmne\t" in table.read_text()


def test_run_study_retains_the_results_of_another_study_file(study):
    study.run()
    before, other = read_results(study.out), study.path.with_name("other.toml")
    other.write_text(study.path.read_text().replace('["a", "b"]', '["a"]'))
    with pytest.raises(FileExistsError, match=r"another study file, .*study\.toml"):
        run_study(other, study.out, n_jobs=1)
    other.write_text(other.read_text().replace("touch", "other"))
    assert not run_study(other, study.out, n_jobs=1).failures
    after = read_results(study.out)
    assert before.items() < after.items()
    assert {"study-other_summary.tsv", "sub-a/eeg/sub-a_task-other_cov.fif"} < after.keys()


def test_run_study_inherits_the_results_of_a_renamed_study_file(study):
    study.edit('["a", "b"]', '["a"]')
    renamed = study.path.rename(study.path.with_name("renamed.toml"))
    assert not run_study(renamed, study.out, n_jobs=1).failures
    assert [path.name for path in study.out.glob("[!.]*/")] == ["sub-a"]
    assert "sub-b" not in (study.out / "summary.tsv").read_text()


@pytest.mark.parametrize("lost", [None, ".written", "damaged"])
def test_run_study_reruns_into_a_copy_of_the_results(study, tmp_path, lost):
    study.run()
    ignore = shutil.ignore_patterns(lost or "none")
    copy = shutil.copytree(study.out, tmp_path / "a/b", ignore=ignore, copy_function=shutil.copy)
    for path in copy.glob(".written/*") if lost == "damaged" else ():
        path.write_bytes(bytes(path.stat().st_size))
    (edited_path := copy / "sub-a/eeg/sub-a_task-touch_cov.fif").write_text("edited")
    summary = study.run(copy)
    assert (summary.failures, summary.computed) == ({}, ())
    assert edited_path.read_text() == "edited"
    study.assert_same_results(copy)


def test_run_study_recomputes_a_cache_entry_damaged_at_equal_size(study):
    study.run()
    path = next(study.out.glob(".cache/compute_map-*/*.h5"))
    path.write_bytes(path.read_bytes()[:-8] + b"damaged!")
    assert len(study.run().computed) == 1
    study.assert_same_results(study.out)


def test_run_study_lists_every_file_that_bids_does_not_define_in_bidsignore(study):
    patterns = (study.out / ".bidsignore").read_text().split()
    ignored = {
        str(path.relative_to(study.out))
        for pattern in patterns
        for path in study.out.glob(pattern[1:] if pattern[0] == "/" else f"**/{pattern}")
    }
    assert read_results(study.out).keys() - ignored == {"dataset_description.json"}
    records = [json.loads(path.read_bytes()) for path in study.out.glob("**/*provenance.json")]
    assert [record["format"] for record in records] == [1, 1, 1]
