from sourceimg.pipeline.engine.pruning import prune_cache


def simulate_run(cache, study, *used, succeeded=True):
    for name in used:
        (cache / name).mkdir(exist_ok=True)
    prune_cache(cache, cache / study, list(used), succeeded=succeeded)
    return {entry.name for entry in cache.iterdir() if entry.is_dir()}


def test_prune_cache_deletes_only_entries_that_no_recent_run_used(tmp_path):
    (tmp_path / "foreign").mkdir()
    simulate_run(tmp_path, "other.toml", "shared")
    simulate_run(tmp_path, "study.toml", "head", "shared", "a")
    for name in "bcccb":
        assert "a" in simulate_run(tmp_path, "study.toml", "head", name)
    assert simulate_run(tmp_path, "study.toml", "head", "d") == {
        "foreign",
        "shared",
        "head",
        *"bcd",
    }


def test_prune_cache_evicts_nothing_after_failed_runs(tmp_path):
    simulate_run(tmp_path, "study.toml", "good")
    for name in "abcde":
        assert "good" in simulate_run(tmp_path, "study.toml", name, succeeded=False)


def test_run_study_bounds_the_cache_size(study):
    study.edit('["a", "b"]', '["a"]')
    counts = []
    for old, new in zip("2468", "4689", strict=True):
        study.edit(f"tmax = 0.1{old}", f"tmax = 0.1{new}")
        assert not study.run().failures
        counts.append(len(list((study.out / ".cache").iterdir())))
    assert counts[0] < counts[1] < counts[2] == counts[3]
