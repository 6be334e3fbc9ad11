"""The .tools folder, where set-up keeps what it downloads.

Run as a script, it installs one program: `toolbox.py redis-server`.
"""

import argparse
import asyncio
import fcntl
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
ROOT = SCRIPTS.parent
TOOLS = ROOT / ".tools"
CONDA_SPECS = {
    "redis-server": "redis-server >=7,<9",
    "seaweedfs": "seaweedfs >=4.18,<5",  # An S3 server, for the slow tests.
    "docker-compose": "docker-compose >=2.24",  # For `make test-deploy`.
    "ollama": "ollama >=0.13,<0.25 cpu*",  # A range, since platforms get different releases.
}


def say(message: str) -> None:
    """Report progress on stderr, because stdout carries the task's result."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def installing(name: str) -> Iterator[None]:
    """Make a second command wait, rather than install the same thing over the first."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another command that is setting up {name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def ensure_program(name: str) -> Path:
    """Return the path of a conda-forge program, installing it on first use."""
    prefix = TOOLS / name
    with installing(name):
        if not prefix.exists():
            say(f"Installing {name} from conda-forge into {prefix}")
            try:
                asyncio.run(install_from_conda_forge(CONDA_SPECS[name], prefix))
            except Exception as error:  # rattler's errors share no base class.
                raise SystemExit(
                    f"Could not install {name}: {error}\nCheck the network and try again."
                ) from error
    return prefix / "bin" / name


async def install_from_conda_forge(spec: str, prefix: Path) -> None:
    import rattler  # Slow to import, and most runs install nothing.

    work = prefix.with_name(f"{prefix.name}.part")
    staged = work / "prefix"
    shutil.rmtree(staged, ignore_errors=True)
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=work / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        target_prefix=staged,
        alternative_target_prefix=prefix,
        cache_dir=work / "packages",
        show_progress=False,
    )
    staged.rename(prefix)  # Only a finished installation ever has the final name.
    shutil.rmtree(work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Install a conda-forge program into .tools.")
    parser.add_argument("program", choices=CONDA_SPECS)
    ensure_program(parser.parse_args().program)
