from dataclasses import dataclass

import pytest
from hypothesis import settings

from wattshed import cli

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Runs a `wattshed` command line in this process."""

    def run(*arguments):
        status = cli.run([str(argument) for argument in arguments])
        return Run(status, *capsys.readouterr())

    return run
