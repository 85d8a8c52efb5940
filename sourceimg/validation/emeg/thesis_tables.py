"""Reference values from the thesis: Tables 5.8 to 5.10 (means, in mm) and A.3 to A.19."""

MODALITIES = ("EEG", "MEG", "EMEG")
# For each method and each of MODALITIES: one dipole's DLE, the EMD of one, two and three dipoles,
# and the fraction of single dipoles localized too deep.
_TABLE_5_8 = """
MNE            21.3 20.0 17.8  59.5 60.1 55.2  49.2 49.9 45.4  44.1 45.0 40.9  .300 .182 .240
WMNE-l2        26.5 45.3 21.2  59.6 58.3 55.0  49.5 49.0 45.8  44.1 43.9 40.9  .467 .616 .526
WMNE-l2-reg    23.2 18.8 15.7  59.6 59.0 55.0  49.4 49.2 45.7  44.1 44.0 40.9  .406 .515 .455
WMNE-linf-reg  17.6 13.6 11.3  59.1 59.0 54.3  49.0 49.2 45.1  43.8 44.1 40.5  .336 .410 .459
sLORETA         7.2  6.3  5.0  44.6 48.8 34.8  41.1 44.7 35.3  39.0 41.5 34.8  .522 .524 .539
HBM-CM         10.8 10.6  8.6  12.9 12.9 11.0  19.5 22.8 13.3  27.1 28.4 18.2  .518 .529 .533
HBM-NM          9.9  9.9  7.8  10.2 10.5  9.0  19.3 22.2 12.2  28.7 29.1 17.9  .527 .516 .529
HBM-MAP         7.4  8.1  6.4   7.8  8.5  7.8  21.4 27.4 16.3  30.7 35.3 22.9  .532 .526 .525
"""
# The noise of the inversion, and that of the data.
NOISE_PAIRS = (
    *(("i.i.d.", data) for data in ("i.i.d.", "diagonal", "full", "permuted")),
    *(("diagonal", data) for data in ("diagonal", "full", "permuted")),
    *(("full", data) for data in ("full", "permuted")),
    ("permuted", "permuted"),
)
# The DLE for each of NOISE_PAIRS.
_TABLE_5_9 = {
    "empty room": """
WMNE-l2-reg  13.38 13.41 13.43 13.61  13.69 13.60 14.25  14.45 32.72  13.72
sLORETA       5.20  5.18  5.22  5.40   5.18  5.18  5.93   5.22 27.21   5.12
HBM-CM        5.49  5.68  5.88  5.58   5.57  5.77  5.74   5.66  5.89   5.48
HBM-NM        5.47  5.64  5.87  5.56   5.59  5.76  5.71   5.57  5.73   5.52
""",
    "pre-stimulus": """
WMNE-l2-reg  13.38 13.33 14.17 17.36  13.56 14.12 22.15  17.87 88.46  36.20
sLORETA       5.20  5.18  5.45  8.80   5.18  5.43 12.71   5.00 82.23   4.82
HBM-CM        5.68  5.76  6.17  5.60   5.84  6.29  5.53   5.47 76.20   5.01
HBM-NM        5.73  5.70  6.30  5.53   5.78  6.18  5.55   5.64 72.98   5.24
""",
}
BACKGROUNDS = ("none", "focal 10%", "focal 20%", "Gauss 10%", "Gauss 20%")
# The DLE and the EMD for each of BACKGROUNDS.
_TABLE_5_10 = """
WMNE-l2-reg  13.38 55.66  13.39 56.29  13.67 57.82  13.39 56.43  13.96 58.27
sLORETA       5.20 41.67   5.29 42.20   5.57 43.76   5.26 42.26   5.59 43.93
HBM-CM        5.55  7.12   5.90  8.85   6.12 14.30   5.72  8.05   6.62 14.35
HBM-NM        5.58  5.81   5.81  6.19   6.23  9.68   5.69  5.95   6.80  7.35
"""


def _parse_table(table: str, columns: list[tuple[str, str]]) -> dict[tuple[str, str, str], float]:
    rows = (line.split() for line in table.strip().splitlines())
    return {
        (condition, method, measure): float(text)
        for method, *texts in rows
        for (condition, measure), text in zip(columns, texts, strict=True)
    }


def format_dipole_condition(n_sources: int, modality: str) -> str:
    """Name a condition of Table 5.8."""
    return f"{n_sources} dipole{'s' * (n_sources > 1)}, {modality}"


def format_noise_condition(origin: str, assumed: str, true: str) -> str:
    """Name a condition of Table 5.9."""
    return f"{origin}, {true} noise taken as {assumed}"


def _parse_means() -> dict[tuple[str, str, str], float]:
    parts = [(1, "dle"), (1, "emd"), (2, "emd"), (3, "emd"), (1, "too_deep")]
    columns = [(format_dipole_condition(n, name), key) for n, key in parts for name in MODALITIES]
    means = _parse_table(_TABLE_5_8, columns)
    for origin, table in _TABLE_5_9.items():
        columns = [(format_noise_condition(origin, *pair), "dle") for pair in NOISE_PAIRS]
        means |= _parse_table(table, columns)
    columns = [(name, measure) for name in BACKGROUNDS for measure in ("dle", "emd")]
    return means | _parse_table(_TABLE_5_10, columns)


# By condition, method and measure.
THESIS_MEANS = _parse_means()

# Tables A.3 to A.19 are for 74 electrodes and 273 gradiometers. A is the lead field, and A# has
# normalised columns.
SIZES = (62, 125, 250, 500, 1000, 2000, 4000, 8000)
# In the three-compartment head HM4, for each of SIZES: the condition, sources, matrix and sensors.
_PROBABILITIES = """
Tr     2 A# EEG  0.212 0.079 0.019 0.004 0.001 0.000 0.000 0.000
Tr     2 A# MEG  0.449 0.212 0.101 0.056 0.019 0.006 0.000 0.001
Tr     2 A# EMEG 0.817 0.561 0.383 0.254 0.165 0.093 0.051 0.046
FuA    2 A  EEG  0.197 0.077 0.060 0.021 0.005 0.005 0.002 0.000
FuA    2 A  MEG  0.056 0.010 0.017 0.008 0.003 0.001 0.000 0.000
FuA    2 A  EMEG 0.492 0.255 0.177 0.070 0.026 0.011 0.005 0.003
FuA    2 A# EEG  0.380 0.206 0.115 0.050 0.028 0.011 0.001 0.001
FuA    2 A# MEG  0.650 0.450 0.242 0.157 0.076 0.030 0.016 0.008
FuA    2 A# EMEG 0.867 0.675 0.560 0.403 0.285 0.167 0.119 0.086
FuB    2 A  EEG  1.000 0.932 0.810 0.672 0.564 0.414 0.282 0.204
FuB    2 A  MEG  1.000 1.000 1.000 1.000 0.998 0.942 0.828 0.690
FuB    2 A  EMEG 1.000 1.000 1.000 1.000 0.999 0.994 0.970 0.943
FuB    2 A# EEG  1.000 0.998 0.974 0.949 0.908 0.818 0.740 0.709
FuB    2 A# MEG  1.000 1.000 1.000 1.000 0.998 0.992 0.982 0.969
FuB    2 A# EMEG 1.000 1.000 1.000 1.000 1.000 0.998 0.997 0.988
FuB    3 A  EEG  1.000 0.897 0.609 0.418 0.282 0.166 0.069 0.041
FuB    3 A  MEG  1.000 1.000 1.000 1.000 0.996 0.878 0.703 0.493
FuB    3 A  EMEG 1.000 1.000 1.000 1.000 0.999 0.982 0.925 0.845
FuB    3 A# EEG  1.000 0.999 0.933 0.832 0.725 0.583 0.441 0.328
FuB    3 A# MEG  1.000 1.000 1.000 1.000 0.999 0.986 0.957 0.902
FuB    3 A# EMEG 1.000 1.000 1.000 1.000 1.000 0.996 0.990 0.970
SSC+   2 A  EEG  1.000 1.000 0.928 0.879 0.779 0.665 0.521 0.395
SSC+   2 A  MEG  1.000 1.000 1.000 1.000 1.000 0.988 0.938 0.861
SSC+   2 A  EMEG 1.000 1.000 1.000 1.000 1.000 0.998 0.994 0.978
SSC+   2 A# EEG  1.000 1.000 0.997 0.989 0.962 0.915 0.852 0.799
SSC+   2 A# MEG  1.000 1.000 1.000 1.000 1.000 0.999 0.996 0.990
SSC+   2 A# EMEG 1.000 1.000 1.000 1.000 1.000 1.000 1.000 0.994
SSC+   3 A  EEG  1.000 1.000 0.850 0.729 0.577 0.440 0.249 0.160
SSC+   3 A  MEG  1.000 1.000 1.000 1.000 1.000 0.975 0.870 0.711
SSC+   3 A  EMEG 1.000 1.000 1.000 1.000 1.000 0.997 0.976 0.945
SSC+   3 A# EEG  1.000 1.000 0.990 0.952 0.871 0.763 0.640 0.488
SSC+   3 A# MEG  1.000 1.000 1.000 1.000 1.000 0.999 0.992 0.967
SSC+   3 A# EMEG 1.000 1.000 1.000 1.000 1.000 1.000 0.996 0.985
BlkFuA 2 A  EEG  0.056 0.024 0.008 0.003 0.000
BlkFuA 2 A  MEG  0.000 0.000 0.000 0.000 0.000
BlkFuA 2 A  EMEG 0.060 0.013 0.008 0.002 0.001
BlkFuA 2 A# EEG  0.032 0.006 0.003 0.000 0.000
BlkFuA 2 A# MEG  0.000 0.000 0.000 0.000 0.000
BlkFuA 2 A# EMEG 0.272 0.178 0.078 0.041 0.013
BlkFuB 2 A  EEG  0.606 0.356 0.214 0.113 0.055
BlkFuB 2 A  MEG  1.000 1.000 0.721 0.268 0.147
BlkFuB 2 A  EMEG 1.000 1.000 0.941 0.778 0.575
BlkFuB 2 A# EEG  0.910 0.627 0.366 0.202 0.088
BlkFuB 2 A# MEG  1.000 1.000 0.937 0.537 0.256
BlkFuB 2 A# EMEG 1.000 1.000 0.994 0.965 0.885
"""
# In HM4, for each of SIZES. The block and sub-coherence are for three orientations.
_COHERENCES = """
1-mutual EEG  3.63e-2 3.01e-2 8.76e-3 4.55e-3 1.04e-3 1.01e-3 1.85e-7 9.24e-9
1-mutual MEG  6.50e-2 1.78e-2 1.32e-2 5.82e-3 1.39e-3 8.57e-4 4.59e-5 1.01e-7
1-mutual EMEG 1.21e-1 7.40e-2 4.32e-2 1.36e-2 1.19e-3 1.05e-3 2.05e-5 7.86e-8
block    EEG  0.54 0.56 0.62 0.62 0.66 0.69 0.73 0.73
block    MEG  0.63 0.65 0.77 0.74 0.82 0.86 0.82 0.90
block    EMEG 0.53 0.53 0.58 0.65 0.66 0.73 0.71 0.80
1-sub    EEG  2.51e-1 1.95e-1 1.38e-1 2.09e-1 1.59e-1 1.70e-1 8.80e-2 1.12e-1
1-sub    MEG  9.96e-3 1.23e-3 1.29e-3 1.06e-3 3.82e-4 7.42e-4 4.57e-4 5.45e-4
1-sub    EMEG 2.62e-1 1.72e-1 1.56e-1 1.40e-1 1.29e-1 1.42e-1 6.45e-2 9.71e-2
"""
# (FuB) for two sources among 1,000 locations, in HM1 to HM6.
_CASCADE = """
A  EEG  0.452 0.559 0.551 0.564 0.602 0.404
A  MEG  0.991 0.995 0.995 0.998 0.965 0.961
A  EMEG 0.999 1.000 0.999 0.999 0.999 0.998
A# EEG  0.888 0.878 0.887 0.908 0.884 0.943
A# MEG  1.000 1.000 1.000 0.998 1.000 0.999
A# EMEG 1.000 1.000 1.000 1.000 1.000 1.000
"""


def _parse_recovery_table(table: str, n_keys: int, columns: tuple) -> dict[tuple[str, ...], float]:
    rows = [line.split() for line in table.strip().splitlines()]
    return {
        (*row[:n_keys], str(column)): float(value)
        for row in rows
        for column, value in zip(columns, row[n_keys:], strict=False)
    }


PROBABILITIES = _parse_recovery_table(_PROBABILITIES, 4, SIZES)
COHERENCES = _parse_recovery_table(_COHERENCES, 2, SIZES)
CASCADE = _parse_recovery_table(_CASCADE, 2, tuple(f"HM{number}" for number in range(1, 7)))
