import pytest

from sourceimg.sensors.channel_names import find_channels, match_names, match_pattern

CHANNELS = ["MEG 2443", "EEG Fp1-REF", "Cz..", "MLT15-606", "EXG1", "EXG2", "a1", "A1"]


def test_find_channels_ignores_case_whitespace_and_vendor_affixes():
    typed = [" meg2443", "FP1", "cz", "MLT15", "exg*"]
    assert find_channels(typed, CHANNELS) == CHANNELS[:6]


def test_find_channels_uses_case_to_disambiguate():
    assert find_channels(["A1"], CHANNELS) == ["A1"]
    with pytest.raises(ValueError, match="could be a1, A1"):
        find_channels(["a 1"], CHANNELS)


def test_match_names_does_not_match_bipolar_channels():
    assert match_names(["Fp1-F7"], ["Fp1", "F7"]) == {}


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [("ab", "a*b", True), ("a", "a*a", False), ("x[1]?", "x[1]?", True), ("x1y", "x[1]?", False)],
)
def test_match_pattern_has_only_the_asterisk_wildcard(name, pattern, expected):
    assert match_pattern(name, pattern) == expected
