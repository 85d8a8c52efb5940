import numpy as np
import pytest

from sourceimg import read_leadfield
from sourceimg._utils.files.array_tree import read_numbers, to_lazy_array
from sourceimg.head.leadfield import find_companion_files
from sourceimg.head.leadfield.description import LeadfieldDescription
from sourceimg.head.leadfield.formats import registry


def test_read_leadfield_uses_a_new_format_entry(head, tmp_path, monkeypatch):
    def read_description(request):
        gain, positions = (request.tree[name] for name in ("acme_gain", "acme_points"))
        return LeadfieldDescription(
            "Acme", to_lazy_array(gain, "gain"), read_numbers(positions, "points"), frame="head"
        )

    path, companion = tmp_path / "acme.npz", tmp_path / "acme.txt"
    np.savez(path, acme_gain=head.gain(head.eeg.ch_names), acme_points=1e3 * head.positions)
    with pytest.raises(ValueError, match="matches no lead-field format"):
        read_leadfield(path, head.eeg)

    entry = registry.LeadfieldFormat(
        "Acme",
        lambda request: "acme_gain" in request.tree,
        read_description,
        find_companions=lambda request: [companion],
    )
    monkeypatch.setattr(registry, "FORMATS", [entry, *registry.FORMATS])
    head.assert_recovered(read_leadfield(path, head.eeg))
    assert find_companion_files(path) == [companion]
    with pytest.raises(ValueError, match=r"positions= does not apply to acme.npz \(Acme\)"):
        read_leadfield(path, head.eeg, positions=head.positions)
