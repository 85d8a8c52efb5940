import pytest

from sourceimg._utils.files.atomic import stage_directory


def write_files(directory, fail=False):
    with stage_directory(directory) as temporary_directory:
        (temporary_directory / "a").write_text("new")
        (temporary_directory / "b").write_text("new")
        assert not (directory / "b").exists()
        if fail:
            raise OSError("disk full")


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_stage_directory_replaces_files_on_exit(tmp_path):
    (tmp_path / "a").write_text("old")
    write_files(tmp_path)
    assert read_files(tmp_path) == {"a": "new", "b": "new"}


def test_stage_directory_changes_nothing_on_error(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_files(tmp_path, fail=True)
    assert read_files(tmp_path) == {"a": "old"}
