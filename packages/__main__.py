import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from packages import bundle, formats

_TOOLS = {
    "micromamba": "conda-forge's micromamba",
    "objdump": "binutils",
    "strip": "binutils",
    "dpkg-deb": "dpkg",
    "rpmbuild": "rpm, or rpm-build",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make packages")
    parser.add_argument("--out", type=Path, default=bundle.ROOT / "dist", help="default: dist")
    options = parser.parse_args()
    if missing := [f"{tool} ({name})" for tool, name in _TOOLS.items() if not shutil.which(tool)]:
        sys.exit(f"make packages needs {', '.join(missing)}")

    os.umask(0o022)
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, bundle.NAME)
        bundle.build(folder)
        for path in formats.pack(folder, options.out.resolve()):
            print(f"{path}  {path.stat().st_size / 1e6:.1f} MB")


main()
