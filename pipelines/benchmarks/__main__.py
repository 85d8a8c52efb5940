"""Run a benchmark: python pipelines/benchmarks NAME [ARGUMENTS]. Without NAME, list them.

Data sets are downloaded on first use, or read from SOURCEIMG_DATA. Intermediate results are cached
in benchmark-results, in the working directory; delete it after a change to the package.
"""

import ast
import subprocess
import sys
from pathlib import Path

SCRIPTS = {path.stem: path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}


def format_listing() -> str:
    """Return each benchmark's name and the first line of its docstring."""
    lines, width = [__doc__], max(map(len, SCRIPTS))
    for name, path in SCRIPTS.items():
        docstring = ast.get_docstring(ast.parse(path.read_bytes()))
        lines.append(f"{name:{width}}  {docstring.splitlines()[0]}")
    return "\n".join(lines)


def main(name: str = "--help", *arguments: str) -> None:
    """Run the benchmark as a script, so that its worker processes can import it."""
    if name in ("-h", "--help"):
        print(format_listing())
    elif name in SCRIPTS:
        sys.exit(subprocess.call([sys.executable, SCRIPTS[name], *arguments]))
    else:
        sys.exit(f"There is no benchmark {name!r}; choose one of {', '.join(SCRIPTS)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
