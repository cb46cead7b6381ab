"""Finds the programs that were installed with this package, which `PATH` may lack."""

from importlib import metadata
from pathlib import Path

DISTRIBUTION = "octavia-ovn-agent"
AGENT = "octavia-ovn-agent"
SYNC_UTILITY = "octavia-ovn-db-sync-util"


def find(name: str) -> Path:
    distribution = metadata.distribution(DISTRIBUTION)
    listed = [str(file) for file in distribution.files or () if file.name == name]
    # `pip install --target` moves scripts to <target>/bin after it has written the file list.
    for candidate in (*listed, f"bin/{name}"):
        path = Path(str(distribution.locate_file(candidate))).resolve()
        if path.is_file():
            return path
    raise FileNotFoundError(f"{name} is missing from the installed package {DISTRIBUTION}; reinstall the package")
