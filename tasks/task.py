"""A task: what the model reads, and the tests that judge its answer."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..common.hashing import stable_hash
from ..sandbox.suite import Suite

_IMPORT = re.compile(
    r"^[ \t]*(?:from +([\w.]+) +import\b|import ([\w., ]+)(?:[#;].*)?$)", re.MULTILINE
)
_DEFAULT_VISIBLE = 2


def imports_of(code: str) -> list[str]:
    found = _IMPORT.findall(code)
    return sorted(
        {
            name.split()[0]
            for origin, listed in found
            for name in (origin or listed).split(",")
            if name.strip()
        }
    )


@dataclass(frozen=True)
class Task:
    task_id: str
    prompt: str
    suite: Suite
    reference: str = ""  # a whole solution; empty when the set has none
    stub: str = ""  # the code that a `completion` continues
    preamble: str = ""  # put before every solution: BigCodeBench's calibration
    public: tuple[str, ...] = ()  # tests that the set marks as public
    domains: tuple[str, ...] = ()
    origin: str = ""  # the file or folder that it was read from, which the sandbox hides
    # The row's other columns, for pieces and rewards.
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # Release 0.1 accepted this row but read it otherwise, so the digest that it stored is another.
    corrected: bool = False
    former_id: str = ""  # the id that release 0.1 gave the row, where that was another
    row: int | None = None  # its place in its file, from 0, if it has no id of its own

    @cached_property
    def imports(self) -> tuple[str, ...]:
        """Modules that the prompt's code, the tests or the reference import."""
        names = imports_of("\n".join((self.preamble, self.suite.source, self.reference)))
        local = {
            self.suite.module,
            *(name.partition("/")[0].removesuffix(".py") for name in self.suite.files),
        }
        return tuple(name for name in names if name.partition(".")[0] not in {"", *local})

    @cached_property
    def visible(self) -> tuple[str, ...]:
        """Tests that may give feedback: the public ones, else two picked by the task's id. One always stays hidden."""
        names = self.suite.names
        chosen = (
            self.public
            or sorted(names, key=lambda name: stable_hash(self.task_id, name))[:_DEFAULT_VISIBLE]
        )
        return tuple(name for name in names if name in chosen[: len(names) - 1])

    @cached_property
    def visible_suite(self) -> Suite:
        return self.suite.only(self.visible)

    @cached_property
    def tests_digest(self) -> str:
        """Of all that decides the verdict on a piece of code. Release 0.1 knew tasks by this alone."""
        return f"{stable_hash(self.task_id, self.suite.digest, self.preamble, self.reference):016x}"

    @cached_property
    def digest(self) -> str:
        """Of all that decides a result: the tests, what the model reads, and which tests may give feedback."""
        return f"{stable_hash(self.tests_digest, self.prompt, self.stub, self.public):016x}"


def digest_of(tasks: Iterable[Task]) -> str:
    """The identity of a set of tasks, in any order."""
    return f"{stable_hash(sorted(task.digest for task in tasks)):016x}"


def tests_digest_of(tasks: Iterable[Task]) -> str:
    """The identity that release 0.1 stored for these tasks, by which its runs and evaluations are recognised."""
    return f"{stable_hash(sorted(task.tests_digest for task in tasks)):016x}"
