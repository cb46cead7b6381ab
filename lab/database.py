"""SQL on Octavia's database. With Galera it goes through the proxy, unless it names a node."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


class DatabaseError(Exception):
    pass


def _client(node: str | None) -> list[str]:
    where = [f"--socket=/run/galera/{node}.sock"] if node else []
    return ["mariadb", *where, "--batch", "--skip-column-names", "--unbuffered", "octavia"]


def query(statements: str, node: str | None = None) -> list[list[str]]:
    done = subprocess.run([*_client(node), "-e", statements], capture_output=True, text=True)
    if done.returncode:
        raise DatabaseError(done.stderr.strip())
    return [line.split("\t") for line in done.stdout.splitlines()]


@contextmanager
def held(statements: str, node: str | None = None) -> Iterator[None]:
    """Keeps the locks that the statements take."""
    with subprocess.Popen(_client(node), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        assert session.stdin and session.stdout
        print(f"{statements}; select 'held';", file=session.stdin, flush=True)
        if "held\n" not in session.stdout:
            raise DatabaseError(f"the database refused: {statements}")
        yield
