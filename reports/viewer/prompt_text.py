"""What a node saw and wrote, exactly: its stored token ids, decoded by the run's own tokenizer."""

from itertools import groupby
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ...common.errors import InputError, parsing
from ...common.hub import cached_model_file
from ...evaluation.runs import RunFolder
from ...rollout.tree import Node
from ..freshness import until_changed

_FILE = "tokenizer.json"


def prompt_text(run: RunFolder, node: Node) -> str:
    """With the chat template, the special tokens and any response prefix."""
    return _tokenizer_of(run, node).decode(node.prompt_ids, skip_special_tokens=False)


def completion_spans(run: RunFolder, node: Node) -> list[dict[str, Any]]:
    """Its completion as stretches of `text`, each either `sampled` or put in after a tool call."""
    tokenizer = _tokenizer_of(run, node)
    return [
        {"sampled": sampled, "text": tokenizer.decode(ids, skip_special_tokens=False)}
        for sampled, ids in _stretches(node)
    ]


def _stretches(node: Node) -> list[tuple[bool, list[int]]]:
    mask = node.mask or [1] * len(node.completion_ids)
    pairs = zip(mask, node.completion_ids, strict=False)
    stretches = groupby(pairs, key=lambda pair: bool(pair[0]))
    return [(sampled, [token for _, token in stretch]) for sampled, stretch in stretches]


def _tokenizer_of(run: RunFolder, node: Node) -> Tokenizer:
    """A tokenizer is believed only if it turns the node's last turn into its stored reply."""
    config = (run.read_manifest().get("config") or {}) if run.manifest.exists() else {}
    model = config.get("model_name_or_path") or ""
    folders = [run.path, *map(run.checkpoint, reversed(run.checkpoint_steps()))]
    paths = [folder / _FILE for folder in folders]
    if model:
        paths.append(Path(model).expanduser() / _FILE)
        if cached := cached_model_file(model, _FILE, config.get("model_revision")):
            paths.append(cached)
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        raise InputError(
            f"The prompt is stored as token ids, and no {_FILE} is in the run, in its checkpoints "
            f"or in the hub's cache. Copy that of {model or 'its model'} into {run.path}."
        )
    tokenizer = _load(path)
    turns = [ids for sampled, ids in _stretches(node) if sampled]
    last_turn = turns[-1] if turns else []
    # The last token may be the end of the reply, and a cut character may come before it.
    reply = tokenizer.decode(last_turn[:-1], skip_special_tokens=False)
    if reply.rstrip("\ufffd") not in node.response:
        raise InputError(
            f"{path} is not the tokenizer that this run used: it decodes the reply differently. "
            f"Copy the right one into {run.path}."
        )
    return tokenizer


@until_changed(lambda path: [path], keys=2)
def _load(path: Path) -> Tokenizer:
    with parsing(path, "not a tokenizer", Exception):  # the library raises no narrower type
        return Tokenizer.from_file(str(path))
