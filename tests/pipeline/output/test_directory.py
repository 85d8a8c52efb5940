import pytest

from sourceimg.pipeline.output.directory import OutputDirectory
from sourceimg.pipeline.output.manifest import FileState, Manifest, write_manifest


def publish_files(root, is_recognized=False, inputs=(), **texts):
    output = OutputDirectory(root, inputs, is_recognized=is_recognized)
    output.publish_files("test", {name: text.encode() for name, text in texts.items()})
    return output.warnings


def read_files(root, pattern="[!.]*"):
    return {path.name: path.read_text() for path in root.glob(pattern)}


def test_publish_files_replaces_and_deletes_unedited_results(tmp_path):
    publish_files(tmp_path, a="1", b="1")
    (tmp_path / "a").touch()
    assert not publish_files(tmp_path, a="2")
    assert read_files(tmp_path) == {"a": "2"}


def test_publish_files_changes_nothing_if_an_edited_file_has_a_new_version(tmp_path):
    publish_files(tmp_path, a="1", b="1")
    (tmp_path / "b").write_text("x")
    with pytest.raises(FileExistsError, match="b was edited"):
        publish_files(tmp_path, a="2", b="2")
    assert read_files(tmp_path) == {"a": "1", "b": "x"}


@pytest.mark.parametrize(("texts", "message"), [({"b": "1"}, "restore"), ({}, "outdated")])
def test_publish_files_retains_an_edited_file_with_a_warning(tmp_path, texts, message):
    publish_files(tmp_path, a="1", b="1")
    (tmp_path / "b").write_text("x")
    for text in "23":
        (warning,) = publish_files(tmp_path, a=text, **texts)
        assert message in warning
        assert read_files(tmp_path) == {"a": text, "b": "x"}


def test_publish_files_refuses_an_unlisted_file_unless_the_directory_is_recognized(tmp_path):
    (tmp_path / "a").write_text("x")
    with pytest.raises(FileExistsError, match="not a result"):
        publish_files(tmp_path, a="1")
    publish_files(tmp_path, is_recognized=True, a="1")
    assert read_files(tmp_path) == {"a": "1"}
    assert read_files(tmp_path, ".outdated/*/*") == {"a": "x"}


def test_publish_files_protects_an_input_under_another_path(tmp_path):
    publish_files(tmp_path, a="1")
    inputs = [tmp_path / ".." / tmp_path.name / "a"]
    with pytest.raises(FileExistsError, match="is an input"):
        publish_files(tmp_path, inputs=inputs, a="2")
    publish_files(tmp_path, inputs=inputs)
    assert read_files(tmp_path) == {"a": "1"}


def test_publish_files_ignores_manifest_paths_outside_the_root(tmp_path):
    (tmp_path / "a").write_text("x")
    write_manifest(tmp_path / "out", "test", Manifest({"../a": FileState()}))
    publish_files(tmp_path / "out")
    assert (tmp_path / "a").read_text() == "x"
