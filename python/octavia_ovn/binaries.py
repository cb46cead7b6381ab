"""Finds the programs that were installed with this package, which `PATH` may lack."""

from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

DISTRIBUTION = "octavia-ovn-agent"
AGENT = "octavia-ovn-agent"
SYNC_UTILITY = "octavia-ovn-db-sync-util"


def _folders_beside(site: Path) -> Iterator[Path]:
    yield site / "bin"  # `pip install --target` moves scripts there after it has written the file list.
    for parent in list(site.parents)[:2]:  # PREFIX/lib/python3*/*-packages, be it a virtual environment or /usr.
        if parent.name in ("lib", "lib64"):
            yield parent.parent / "bin"


def _candidates(name: str) -> Iterator[Path]:
    """Not `PATH`, where the Python provider may have a sync utility of the same name."""
    # RPM and deb packages often leave out the file list, or all metadata.
    if distribution := next(iter(metadata.distributions(name=DISTRIBUTION)), None):
        yield from (Path(str(file.locate())) for file in distribution.files or () if file.name == name)
        yield from (folder / name for folder in _folders_beside(Path(str(distribution.locate_file("")))))
    yield from (folder / name for folder in _folders_beside(Path(__file__).parent.parent))


def find(name: str) -> Path:
    for path in _candidates(name):
        if path.is_file():
            return path.resolve()
    raise FileNotFoundError(f"{name} is missing from the installed package {DISTRIBUTION}; reinstall the package")
