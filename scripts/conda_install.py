"""conda_install.py FOLDER [--no-deps] PACKAGE...: installs conda-forge's packages, with no conda on the machine."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(folder: str, words: list[str]) -> None:
    wanted = [word for word in words if word != "--no-deps"]
    records = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    if "--no-deps" in words:
        records = [record for record in records if any(spec.startswith(f"{record.name.source}=") for spec in wanted)]
    await install(records, os.path.abspath(folder), show_progress=False)


asyncio.run(main(sys.argv[1], sys.argv[2:]))
