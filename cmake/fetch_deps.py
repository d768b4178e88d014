"""Unpack the packages of a lock file into a prefix: fetch_deps.py LOCK PREFIX PLATFORM."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

from rattler import Gateway, install


async def fetch(lock: Path, prefix: Path, platform: str) -> None:
    rows = [row.split() for row in lock.read_text().splitlines() if not row.startswith("#")]
    rows = [row for row in rows if row[3] in ("any", platform)]
    digests = {name: digest for name, *_, digest in rows}
    specs = [f"{name} =={version} {build}" for name, version, build, *_ in rows]
    subdirs: list[Any] = sorted({"linux-64", platform})
    found = await Gateway().query(["conda-forge"], subdirs, specs, recursive=False)
    pinned = {
        record.name.normalized: record
        for records in found
        for record in records
        if record.sha256 and record.sha256.hex() == digests[record.name.normalized]
    }
    if missing := sorted(digests.keys() - pinned.keys()):
        sys.exit(f"conda-forge has no build with the hash in {lock} for: {', '.join(missing)}")
    await install(list(pinned.values()), prefix, execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]))
    os._exit(0)  # rattler's threads now and then crash an interpreter that is shutting down.
