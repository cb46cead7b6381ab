"""Builds the released commit's examples against today's crates, and runs their tests."""

import os
import re
import shutil
import subprocess

from .packages import ROOT

RELEASED_COMMIT = "38db094"
FOLDER = ROOT / "target" / "released"


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASED_COMMIT, "examples"], cwd=ROOT)
    subprocess.run(["tar", "-xm"], input=archive, cwd=FOLDER, check=True)

    (FOLDER / "crates").symlink_to(ROOT / "crates")
    shutil.copy(ROOT / "Cargo.lock", FOLDER)
    manifest = (ROOT / "Cargo.toml").read_text()
    (FOLDER / "Cargo.toml").write_text(re.sub(r"(?m)^members = .*", 'members = ["examples"]', manifest))
    # A target folder of its own, since today's examples have the same names.
    environment = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target" / "released-build")}
    subprocess.run(["cargo", "test", "--quiet", "--package=ovn-lb-examples"], cwd=FOLDER, env=environment, check=True)


if __name__ == "__main__":
    main()
