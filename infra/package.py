"""Zips each function's binary as Lambda wants it, and refuses one that Lambda could not run."""

import argparse
import re
import sys
import zipfile
from pathlib import Path

FUNCTIONS = ["ingest", "stage", "integrate", "present", "sweep"]
MOST_BYTES = 250 * 2**20
# The provided.al2023 runtime has this glibc.
NEWEST_GLIBC = (2, 34)


def glibc_needed(binary: bytes) -> tuple[int, int]:
    """The newest glibc whose symbols the binary names."""
    return max(((int(a), int(b)) for a, b in re.findall(rb"\0GLIBC_(\d+)\.(\d+)", binary)), default=(0, 0))


def check(name: str, binary: bytes) -> None:
    if len(binary) > MOST_BYTES:
        sys.exit(f"{name} is {len(binary) / 2**20:.0f} MB, and Lambda takes {MOST_BYTES // 2**20} MB unzipped")
    if (needed := glibc_needed(binary)) > NEWEST_GLIBC:
        sys.exit(f"{name} needs glibc {needed[0]}.{needed[1]}, and Lambda has {NEWEST_GLIBC[0]}.{NEWEST_GLIBC[1]}")


def write_zip(binary: bytes, path: Path, level: int = 6) -> None:
    """The same binary gives the same zip, so CloudFormation leaves an unchanged function alone."""
    entry = zipfile.ZipInfo("bootstrap")
    entry.external_attr = 0o100755 << 16
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(entry, binary, zipfile.ZIP_DEFLATED, level)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="cargo-lambda's output folder")
    parser.add_argument("zips", type=Path)
    args = parser.parse_args()
    for name in FUNCTIONS:
        binary, path = (args.built / name / "bootstrap").read_bytes(), args.zips / f"{name}.zip"
        check(name, binary)
        write_zip(binary, path)
        print(f"{path}: {path.stat().st_size / 2**20:.1f} MB, {len(binary) / 2**20:.1f} MB unzipped")


if __name__ == "__main__":
    main()
