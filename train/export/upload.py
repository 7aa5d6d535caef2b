"""Uploads an export to the Hugging Face hub, or to whatever `HF_ENDPOINT` names."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi

from ...common.errors import InputError, MurphyError
from ...common.files import read_text, write_text
from ...common.hub import HubError
from ...evaluation.exports import ADAPTER, RETRY_VIEW, ExportRecord
from .card import CARD, loading_from
from .folder import export_run
from .public_names import last_part

logger = logging.getLogger(__name__)

# An earlier upload's, which a loader could take in place of the new weights or prompts.
_OUTDATED = ["model*.safetensors", "model.safetensors.index.json", "adapter_*", RETRY_VIEW]
_OUTDATED += [f"{ADAPTER}/*"]


def create_repo(
    repo: str, private: bool | None = None, branch: str | None = None, token: str | None = None
) -> str:
    """Make sure that the repository exists, and return its full name."""
    api = HfApi(token=token)
    with _uploading_to(repo):
        repo = api.create_repo(repo, private=private, exist_ok=True).repo_id
        if private and not api.model_info(repo).private:
            raise InputError(f"{repo} exists and is public; make it private, or choose another")
        if branch not in (None, "main"):
            api.create_branch(repo, branch=str(branch), exist_ok=True)
    return repo


def push_export(
    folder: str | os.PathLike[str],
    repo: str,
    *,
    private: bool | None = None,
    branch: str | None = None,
    commit_message: str | None = None,
    token: str | None = None,
) -> str:
    """Upload an export's own files, as they are now. Returns the repository's URL.

    Args:
        folder: What `export_run` wrote.
        repo: The repository on the hub. It is created if need be.
        private: Create it private, and refuse one that is public.
        branch: By default the main one.
        commit_message: By default it names the run and its step.
        token: By default the one that is logged in.

    Example:
        ```python
        push_export("exports/coder", "me/coder", private=True)
        ```
    """
    folder = Path(folder).expanduser()
    record = ExportRecord.find(folder)
    if not record:
        raise InputError(f"{folder} holds no export; make one with `murphy export`")
    if absent := [name for name in record.files if not (folder / name).exists()]:
        raise InputError(f"{folder} lacks {absent[0]}; export it again, with --overwrite")
    repo, api = create_repo(repo, private, branch, token), HfApi(token=token)
    write_text(folder / CARD, loading_from(repo, read_text(folder / CARD)))
    with _uploading_to(repo):
        api.upload_folder(
            repo_id=repo,
            folder_path=folder,
            revision=branch,
            allow_patterns=record.files,
            delete_patterns=_OUTDATED,
            commit_message=commit_message or f"Export step {record.step} of run {record.run_id}",
        )
    logger.info("The model is uploaded to %s/%s", api.endpoint, repo)
    return f"{api.endpoint}/{repo}"


def check_upload(config: Mapping[str, Any], token: str | None = None) -> str:
    """Create the repository that a run's options name, so that a refusal comes before training."""
    repo = config["hub_model_id"] or last_part(config["output_dir"])
    return create_repo(repo, config["hub_private_repo"], config["hub_revision"], token)


def upload_run(config: Mapping[str, Any], commit_message: str | None, token: str | None) -> str:
    """Export the run with these options and upload it. Returns the repository's URL."""
    repo, run = check_upload(config, token), config["output_dir"]
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=run) as folder:
        export_run(run, folder)
        return push_export(
            folder, repo, branch=config["hub_revision"], commit_message=commit_message, token=token
        )


@contextlib.contextmanager
def _uploading_to(repo: str) -> Iterator[None]:
    try:
        yield
    except MurphyError:
        raise
    except Exception as error:  # the hub's client raises a dozen unrelated types
        cause = " ".join(str(error).split())[:300]
        status = getattr(getattr(error, "response", None), "status_code", None)
        remedy = "Check the name and the network"
        if status in (401, 403):
            remedy = "Log in with `hf auth login`, or set HF_TOKEN to a token that may write there"
        raise HubError(
            f"cannot upload to {repo} ({type(error).__name__}: {cause}). {remedy}, "
            "and run the same command again."
        ) from None
