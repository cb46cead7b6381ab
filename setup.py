"""What pyproject.toml cannot say: the wheel's tag, and the sdist's commit."""

import subprocess
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.sdist import sdist


class AnyPythonWheel(bdist_wheel):
    """It holds programs, not extension modules."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class SdistWithCommit(sdist):
    """An sdist has no history, so the build script of ovn-lb-runtime reads the commit from a file."""

    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        if Path(".git").exists():
            commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"])
            Path(base_dir, "crates/ovn-lb-runtime/COMMIT").write_bytes(commit)


setup(cmdclass={"bdist_wheel": AnyPythonWheel, "sdist": SdistWithCommit})
