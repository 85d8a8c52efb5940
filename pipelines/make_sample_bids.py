"""Copy MNE's sample recording into the BIDS directory that sample_bids.toml reads."""

from pathlib import Path

import mne
from mne_bids import BIDSPath, write_raw_bids

from sourceimg.datasets.manifest import read_manifest

HERE = Path(__file__).parent
EVENTS = {
    "auditory/left": 1,
    "auditory/right": 2,
    "visual/left": 3,
    "visual/right": 4,
    "smiley": 5,
    "button": 32,
}

if __name__ == "__main__":
    manifest = read_manifest(HERE.parent / "data_manifests" / "mne_sample.toml")
    manifest.fetch_files()
    raw = mne.io.read_raw(manifest.directory / "MEG" / "sample" / "test_raw.fif", verbose="error")
    raw.info["line_freq"] = 60
    target = BIDSPath(subject="sample", task="audiovisual", root=HERE / "sample-bids")
    write_raw_bids(raw, target, mne.find_events(raw, verbose="error"), EVENTS, verbose="error")
    print(f"Wrote {target.root}")
