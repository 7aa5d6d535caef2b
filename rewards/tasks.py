"""A task: what the model reads, and the tests that judge its answer."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ..sandbox.suite import Suite

_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +import\b|import ([\w., ]+)(?:[#;].*)?$)", re.MULTILINE)
_DEFAULT_VISIBLE = 2


def stable_hash(*parts: object) -> int:
    """63 bits that are the same in every process and on every machine."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def imports_of(code: str) -> list[str]:
    found = _IMPORT.findall(code)
    return sorted(
        {name.split()[0] for origin, listed in found for name in (origin or listed).split(",") if name.strip()}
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

    @cached_property
    def imports(self) -> tuple[str, ...]:
        """Modules that the prompt's code, the tests or the reference import."""
        names = imports_of("\n".join((self.preamble, self.suite.source, self.reference)))
        local = {self.suite.module, *(name.partition("/")[0].removesuffix(".py") for name in self.suite.files)}
        return tuple(name for name in names if name.partition(".")[0] not in {"", *local})

    @cached_property
    def visible(self) -> tuple[str, ...]:
        """Tests that may give feedback: the public ones, else two picked by the task's id. One always stays hidden."""
        names = self.suite.names
        chosen = self.public or sorted(names, key=lambda name: stable_hash(self.task_id, name))[:_DEFAULT_VISIBLE]
        return tuple(name for name in names if name in chosen[: len(names) - 1])

    @cached_property
    def visible_suite(self) -> Suite:
        return self.suite.only(self.visible)

    @cached_property
    def digest(self) -> str:
        """Of all that decides a verdict."""
        return f"{stable_hash(self.task_id, self.suite.digest, self.preamble, self.reference):016x}"


def digest_of(tasks: Iterable[Task]) -> str:
    return f"{stable_hash(sorted(task.digest for task in tasks)):016x}"
