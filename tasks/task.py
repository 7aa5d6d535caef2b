"""A task: what the model reads, and the tests that judge its answer."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..common.hashing import stable_hash
from ..common.messages import Message, Messages
from ..sandbox.suite import Suite

_IMPORT = re.compile(
    r"^[ \t]*(?:from +([\w.]+) +import\b|import ([\w., ]+)(?:[#;].*)?$)", re.MULTILINE
)
_DEFAULT_VISIBLE = 2


def imports_of(code: str) -> list[str]:
    """The modules that the code imports. It need not be valid Python."""
    listed = (origin or names for origin, names in _IMPORT.findall(code))
    return sorted(
        {name.split()[0] for names in listed for name in names.split(",") if name.strip()}
    )


@dataclass(frozen=True)
class Task:
    """One problem, from whichever format it was read.

    Attributes:
        task_id: Unique in its set.
        prompt: What the model is asked.
        suite: Its tests, with their `names`. There are none where an environment judges alone.
        reference: A right answer. Empty if the set has none.
        metadata: The other columns of its row.
        environment: The built-in environment that it is attempted in by default.

    Example:
        ```python
        task = load_tasks("starter:train")[0]
        print(task.prompt, task.suite.names, task.visible)
        ```
    """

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
    # These two serve runs and evaluations of format 1.
    corrected: bool = False  # they read the row in another way, so they stored another digest
    former_id: str = ""  # the id that they gave the row, where that was another
    row: int | None = None  # its place in its file, from 0, if it has no id of its own
    format_name: str = field(default="", compare=False)  # of the `Format` that it was read in
    # The problem in the set's own words, where `prompt` has others and `stub` is not it.
    statement: str = field(default="", compare=False)
    # Where the prompt was given as messages: the role and text of those before the user's last.
    # `prompt` has the text of all but the assistant's.
    earlier_messages: tuple[tuple[str, str], ...] = ()
    # Why one of its tests could never fail or would not run. Training leaves such a task out.
    flaw: str = field(default="", compare=False)
    environment: str = "code"  # the built-in that it is attempted in, unless the user names one
    # Its row just as it was given, where that was kept for `reset` and for reward functions.
    columns: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    # These three are for a row without tests.
    conversation: tuple[Message, ...] = ()  # its prompt, if that was given as messages
    is_bare_text: bool = False  # its prompt is text that, as in TRL, gets no chat template
    row_digest: str = ""

    @property
    def messages(self) -> Messages:
        """The prompt as a conversation, which ends with the user's request."""
        if self.conversation:
            return copy.deepcopy(list(self.conversation))
        earlier = [{"role": role, "content": text} for role, text in self.earlier_messages]
        said = [text for role, text in self.earlier_messages if role != "assistant"]
        request = self.prompt.removeprefix("".join(f"{text}\n\n" for text in said))
        return [*earlier, {"role": "user", "content": request}]

    @property
    def earlier_replies(self) -> list[str]:
        """What the model reads besides `prompt`: the assistant's turns in `earlier_messages`."""
        return [text for role, text in self.earlier_messages if role == "assistant"]

    @cached_property
    def imports(self) -> tuple[str, ...]:
        """Modules that the prompt's code, the tests or the reference import."""
        if self.suite.project:
            return self.suite.project.libraries
        code = (self.preamble, self.suite.code, self.reference)
        names = imports_of("\n".join(code))
        local = {"", *self.suite.local_modules}
        return tuple(name for name in names if name.partition(".")[0] not in local)

    @cached_property
    def visible(self) -> tuple[str, ...]:
        """Tests that may give feedback: the public ones, else two picked by the task's id.

        One always stays hidden.
        """
        names = self.suite.names
        chosen = self.public
        if not chosen:
            by_hash = sorted(names, key=lambda name: stable_hash(self.task_id, name))
            chosen = by_hash[:_DEFAULT_VISIBLE]
        allowed = set(chosen[: len(names) - 1])
        return tuple(name for name in names if name in allowed)

    @cached_property
    def visible_suite(self) -> Suite:
        """The visible tests alone, meaning what they mean among the others."""
        return self.suite.only(self.visible, self.reference)

    @cached_property
    def tests_digest(self) -> str:
        """Of all that decides the verdict on a piece of code. Format 1 knows tasks by it."""
        return f"{stable_hash(self.task_id, self.suite.digest, self.preamble, self.reference):016x}"

    @cached_property
    def digest(self) -> str:
        """Of all that decides a result: the tests, the prompt, and which tests give feedback."""
        shown = (self.prompt, self.stub, self.public, *self.earlier_replies)
        if self.row_digest:
            shown += (self.row_digest,)
        return f"{stable_hash(self.tests_digest, *shown):016x}"


def digest_of(tasks: Iterable[Task]) -> str:
    """The identity of a set of tasks, in any order."""
    return f"{stable_hash(sorted(task.digest for task in tasks)):016x}"


def tests_digest_of(tasks: Iterable[Task]) -> str:
    """The identity of these tasks' tests alone, which is all that format 1 stored."""
    return f"{stable_hash(sorted(task.tests_digest for task in tasks)):016x}"
