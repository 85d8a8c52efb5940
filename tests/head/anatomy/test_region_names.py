import shutil
from dataclasses import replace

import mne
import numpy as np
import pooch
import pytest

import sourceimg
from sourceimg.head.anatomy.labels import find_named_positions, resolve_label_names
from sourceimg.head.anatomy.region_names import (
    estimate_lobes,
    name_positions,
    name_region,
    spell_out_label,
)

HESCHL, THALAMUS, CEREBELLUM = np.array([[-44, -22, 7], [12, -18, 8], [25, -60, -40]]) / 1e3


@pytest.fixture
def downloads(tmp_path, monkeypatch, real_data):
    """A cache without the atlas, and a mock download that records URLs and needs ``remote``."""
    built = sourceimg.template_subjects_dir()
    ignore = shutil.ignore_patterns("*.annot", "aseg.mgz", ".atlas*")
    shutil.copytree(built, tmp_path / "cache" / built.name, ignore=ignore)
    urls = []

    def retrieve_file(url, sha256, name, directory, **options):
        urls.append(url)
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(tmp_path / "remote" / name, directory / name)

    monkeypatch.setattr(pooch, "retrieve", retrieve_file)
    monkeypatch.setenv("SOURCEIMG_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SOURCEIMG_DATA")
    return urls


def test_name_positions_downloads_atlas_on_first_use(downloads, real_data, tmp_path):
    shutil.copytree(real_data("fsaverage_labels"), tmp_path / "remote")
    for _ in range(2):
        regions = name_positions(sourceimg.Anatomy.template(), [HESCHL, THALAMUS, [0, 0, 0.15]])
        assert [region.name for region in regions] == [
            "left transverse temporal gyrus",
            "right thalamus",
            "",
        ]
    assert len(downloads) == 3


def test_name_positions_gives_side_and_lobe_offline_after_one_attempt(downloads):
    for _ in range(2):
        regions = name_positions(sourceimg.Anatomy.template(), [HESCHL, THALAMUS, CEREBELLUM])
        assert [region.name for region in regions] == [
            "left temporal lobe",
            "right subcortical region",
            "right cerebellum",
        ]
    assert len(downloads) == 1


def test_estimate_lobes_agrees_with_parcellation_of_another_subject(real_data):
    subjects_dir = real_data("mne_sample_full/subjects")
    labels = mne.read_labels_from_annot("sample", subjects_dir=subjects_dir)
    expected = np.concatenate([[spell_out_label(x.name).lobe] * len(x.pos) for x in labels])
    transform = mne.read_talxfm("sample", subjects_dir)
    mni = 1e3 * mne.transforms.apply_trans(transform, np.vstack([x.pos for x in labels]))
    assert "" not in expected
    assert np.mean(estimate_lobes(mni) == expected) > 0.85


def test_name_positions_uses_medial_wall_only_near_midline(with_atlas, sample):
    template = sourceimg.Anatomy.template()
    borrower = replace(template, subject="sample", subjects_dir=sample.subjects_dir)
    for anatomy in (template, borrower):
        points = anatomy.surface("white").points
        names = np.array(
            [region.name for region in name_positions(anatomy, points, on_cortex=True)]
        )
        wall = anatomy.to_mni(points[names == "medial wall"])
        assert "" not in names
        assert np.abs(wall[:, 0]).max() < 13
        assert wall[:, 2].min() > -10


def test_name_region_returns_name_with_largest_weight(with_atlas):
    points, weights = [THALAMUS, HESCHL, HESCHL], np.array([0.4, 0.3, 0.2])
    region, probability = name_region(sourceimg.Anatomy.template(), points, weights)
    assert (region.label, region.side, region.lobe) == (
        "transversetemporal-lh",
        "left",
        "temporal lobe",
    )
    assert probability == pytest.approx(5 / 9)


def test_resolve_label_names_accepts_words_and_lobes(with_atlas):
    anatomy = sourceimg.Anatomy.template()
    actual = resolve_label_names(["Left superior temporal gyrus", "cuneus"], anatomy, "aparc")
    assert actual == ["superiortemporal-lh", "cuneus-lh", "cuneus-rh"]
    assert len(resolve_label_names(["right occipital lobe"], anatomy, "aparc")) == 4
    with pytest.raises(ValueError, match="did you mean 'right thalamus'"):
        find_named_positions(anatomy, [HESCHL, THALAMUS], "rihgt thalamus", False)
