"""Install programs from conda-forge, for the tests and linters: conda_prefix.py PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def create(prefix: Path, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]).absolute(), sys.argv[2:]))
    os._exit(0)  # See fetch_deps.py.
