"""The exact prompt that a node saw: its stored token ids, decoded by the run's own tokenizer."""

from pathlib import Path

from tokenizers import Tokenizer

from ...common.errors import InputError, parsing
from ...common.hub import cached_model_file
from ...evaluation.runs import RunFolder
from ...rollout.tree import Node
from ..freshness import until_changed

_FILE = "tokenizer.json"


def prompt_text(run: RunFolder, node: Node) -> str:
    """With the chat template, the special tokens and any response prefix.

    A tokenizer is believed only if it also turns the node's completion into its stored reply.
    """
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
    # The last token may be the end of the reply, and a cut character may come before it.
    reply = tokenizer.decode(node.completion_ids[:-1], skip_special_tokens=False)
    if reply.rstrip("\ufffd") not in node.response:
        raise InputError(
            f"{path} is not the tokenizer that this run used: it decodes the reply differently. "
            f"Copy the right one into {run.path}."
        )
    return tokenizer.decode(node.prompt_ids, skip_special_tokens=False)


@until_changed(lambda path: [path], keys=2)
def _load(path: Path) -> Tokenizer:
    with parsing(path, "not a tokenizer", Exception):  # the library raises no narrower type
        return Tokenizer.from_file(str(path))
