import os

import pytest

from sourceimg._utils.files.cache import ensure_cache_entry, verify_cache_entry

FILES = {"head/a": "1234", "head/surf/b": "5678"}


def build_entry(directory):
    """Return whether the entry had to be written."""
    calls = []

    def write_files(temporary_directory):
        calls.append(temporary_directory)
        (temporary_directory / "head/surf").mkdir(parents=True)
        for name, text in FILES.items():
            (temporary_directory / name).write_text(text)

    ensure_cache_entry(directory, "head", write_files)
    return bool(calls)


def overwrite_with_equal_stat(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage", [overwrite_with_equal_stat, os.unlink])
@pytest.mark.parametrize("name", ["head/surf/b", ".head.sha256.json"])
def test_ensure_cache_entry_rebuilds_only_after_damage(tmp_path, name, damage):
    assert build_entry(tmp_path)
    (tmp_path / "head/other").write_text("another entry")
    assert not build_entry(tmp_path)
    damage(tmp_path / name)
    assert build_entry(tmp_path)
    assert {name: (tmp_path / name).read_text() for name in FILES} == FILES
    assert (tmp_path / "head/other").exists()


def test_verify_cache_entry_deletes_damaged_files(tmp_path):
    assert not verify_cache_entry(tmp_path, "head")
    build_entry(tmp_path)
    assert verify_cache_entry(tmp_path, "head")
    overwrite_with_equal_stat(tmp_path / "head/a")
    assert not verify_cache_entry(tmp_path, "head")
    assert [name for name in FILES if (tmp_path / name).exists()] == ["head/surf/b"]
