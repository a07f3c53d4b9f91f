"""Programs that are installed on first use, without root, and kept."""

import asyncio
import fcntl
import shutil
from collections.abc import Callable
from pathlib import Path


def install_from_conda_forge(spec: str, prefix: Path) -> None:
    import rattler  # In the `test` and `bench` extras, and needed only the first time.

    async def solve_and_install() -> None:
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(solve_and_install())


def provide(folder: Path, version: str, build: Callable[[Path], object]) -> Path:
    """Build `folder` once for each `version`, however many processes ask, and anew if a build was cut short."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    marker = folder / ".installed"
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists() or marker.read_text() != version:
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            marker.write_text(version)
    return folder
