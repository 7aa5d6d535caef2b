"""Makes tasks of rows that have no tests. Such a task keeps its row, just as it was given."""

import copy
import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..common.errors import InputError
from ..common.hashing import stable_hash
from ..common.messages import Message
from ..common.records import Record
from ..sandbox.suite import NO_TESTS
from . import fields
from .formats.base import PROMPT
from .formats.messages import is_message_list
from .task import Task

REWARD_FUNCS = "reward_funcs"  # the built-in environment in which reward functions alone judge
PROMPT_COLUMNS = (*PROMPT, "messages")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def plain_task(record: Record) -> Task:
    """The task of a row as TRL reads it: `prompt` is the prompt, and no other column is read."""
    task = _task_of(record, record.row.get("prompt"))
    return replace(task, is_bare_text=isinstance(record.row.get("prompt"), str))


def kept_task(record: Record) -> Task:
    """The task of a row whose prompt and id may stand in any of our usual columns."""
    given = (record.fields.get(name) for name in PROMPT_COLUMNS)
    prompt = next((value for value in given if _is_prompt(value)), None)
    if is_message_list(prompt):
        messages = fields.nested(prompt)
        is_answered = messages[-1]["role"] == "assistant"  # the model must not see that answer
        prompt = messages[:-1] if is_answered else messages
    task = replace(_task_of(record, prompt), metadata=record.fields | record.row)
    try:
        return replace(task, task_id=fields.identifier(record) or task.task_id)
    except InputError:  # the column is named like an id, but holds something else
        return task


def empty_tasks(count: int) -> list[Task]:
    """Tasks for an environment that owns its data, and gives each prompt from `reset`."""
    placeholder = {"prompt": [{"role": "user", "content": ""}]}  # as in TRL
    return with_distinct_ids([plain_task(Record(placeholder, "no data set"))] * count)


def with_distinct_ids(tasks: Iterable[Task]) -> list[Task]:
    """All the tasks. A repeated id gets `-2`, `-3` and so on."""
    tasks = list(tasks)
    taken = {task.task_id for task in tasks}
    seen: Counter[str] = Counter()
    distinct = []
    for task in tasks:
        name = task.task_id
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}-{seen[name]}" in taken:
                seen[name] += 1
            task = replace(task, task_id=f"{name}-{seen[name]}")
        distinct.append(task)
    return distinct


def columns_of(task: Task) -> dict[str, Any]:
    """A copy of the task's row, for users' code, which may change it.

    A task that did not keep its row has its prompt, its id, and its metadata.
    """
    if task.columns is not None:
        return copy.deepcopy(dict(task.columns))
    prompt = task.messages if task.earlier_messages else task.prompt
    return {**copy.deepcopy(dict(task.metadata)), "prompt": prompt, "task_id": task.task_id}


def row_digest(row: Mapping[str, Any]) -> str:
    """Of every column's name and value. It is the same in every process."""
    return f"{stable_hash(_canonical(row)):016x}"


def _task_of(record: Record, prompt: Any) -> Task:
    if prompt is None or isinstance(prompt, str):
        text, conversation = prompt or "", ()
    elif isinstance(prompt, list | tuple):
        conversation = tuple(_message(item, record) for item in prompt)
        said = (item["content"] for item in conversation if item["role"] != "assistant")
        text = "\n\n".join(filter(None, said))
    else:
        kind = type(prompt).__name__
        raise record.error(f"`prompt` must be text or a list of {{role, content}}, not {kind}")

    if not all(isinstance(name, str) for name in record.row):
        raise record.error(f"the names of columns must be text, unlike some of {list(record.row)}")
    for name in ("image", "images"):
        if _holds_pictures(record.row.get(name)):
            raise record.error(f"`{name}` holds pictures, and only text models are trained")

    digest = row_digest(record.row)
    return Task(
        task_id=f"row-{digest}",
        prompt=text,
        suite=NO_TESTS,
        metadata=record.row,
        environment=REWARD_FUNCS,
        columns=record.row,
        conversation=conversation,
        row_digest=digest,
    )


def _is_prompt(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else is_message_list(value)


def _message(given: Any, record: Record) -> Message:
    """A message whose content is text. Arrow fills the keys that only others have with None."""
    if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
        raise record.error(f"each message of the prompt needs a `role`, unlike {given!r:.80}")
    message = {key: value for key, value in given.items() if value is not None}
    content = message.get("content", "")
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise record.error(f"a message's content must be text, not {content!r:.80}")
    return message | {"content": "".join(map(str, texts))}


def _holds_pictures(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(type(item).__module__.startswith("PIL.") for item in items)


def _canonical(value: Any) -> Any:
    """The value in a form whose `repr` is whole, and depends on no order of keys or address."""
    if value is None or isinstance(value, str | bytes | numbers.Number):
        return value
    if isinstance(value, Mapping):
        pairs = [(repr(key), _canonical(item)) for key, item in value.items()]
        return dict(sorted(pairs, key=lambda pair: pair[0]))
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_canonical(item)) for item in value)
    if hasattr(value, "tolist"):  # an array's `repr` leaves out its middle
        return value.tolist()
    return _ADDRESS.sub("", repr(value))
