"""Checks that every crate which goes into the programs has a licence that lets us ship it under Apache-2.0."""

import subprocess
import sys
import tomllib

from license_expression import get_spdx_licensing

from .packages import ROOT

ALLOWED = {"0BSD", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "ISC", "MIT", "Unicode-3.0", "Zlib"}
SPDX = get_spdx_licensing()


def is_allowed(expression: str) -> bool:
    if not expression:
        return False
    # Older crates separate their choices with a slash.
    parsed = SPDX.parse(expression.replace("/", " OR "))
    verdicts = {symbol: SPDX.TRUE if str(symbol) in ALLOWED else SPDX.FALSE for symbol in parsed.get_symbols()}
    return parsed.subs(verdicts, simplify=True) == SPDX.TRUE


def main() -> None:
    program, *_ = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools-rust"]["bins"]
    command = ["cargo", "tree", "--edges=no-dev", "--prefix=none", "--no-dedupe", "--format={l}\t{p}", *program["args"]]
    crates = set(filter(None, subprocess.check_output(command, cwd=ROOT, text=True).splitlines()))
    if refused := sorted(crate for crate in crates if not is_allowed(crate.split("\t")[0])):
        sys.exit("\n".join(["These crates have no licence that ALLOWED lists:", *refused]))
    print(f"all {len(crates)} crates have an allowed licence")


if __name__ == "__main__":
    main()
