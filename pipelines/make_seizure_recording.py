"""Join the three seconds of DeepSIF's seizure into the recording that seizure.toml reads."""

from pathlib import Path

from sourceimg.validation.real.recordings import load_seizure

if __name__ == "__main__":
    path = Path(__file__).with_name("seizure_raw.fif")
    load_seizure().save(path, overwrite=True, verbose="error")
    print(f"Wrote {path}")
