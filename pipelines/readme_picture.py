"""Draw the README's picture: the demo's sources, with the true ones marked.

python pipelines/readme_picture.py
"""

import subprocess
import sys
from pathlib import Path

PICTURE = Path(__file__).parents[1] / "docs" / "demo.png"

for arguments in (["demo"], ["view", "demo-results", "--save", str(PICTURE), "--overwrite"]):
    subprocess.run([sys.executable, "-m", "sourceimg", *arguments], check=True)
