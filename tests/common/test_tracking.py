"""How a W&B run starts. Each case has a process and a home of its own, and stays offline."""

import json
import os
import subprocess
import sys

import pytest
from helpers import free_port
from wandb_reader import offline_records

START = """
import os, pathlib, sys, wandb
from murphy.common.tracking import start_wandb
home = os.environ["HOME"]
os.access = lambda path, mode, access=os.access: str(path) != home and access(path, mode)
{before}
run = start_wandb(name="mine", directory=pathlib.Path("run"), job_type="train")
{after}
"""


def start(tmp_path, before="", after="", arguments=(), **variables):
    """In a home that counts as read-only, for root too."""
    inherited = {name: value for name, value in os.environ.items() if "WANDB" not in name}
    inherited.pop("NETRC", None)
    # Unless it is silent, wandb asks its server for the user's name.
    own = {"HOME": str(tmp_path), "WANDB_SILENT": "true", "WANDB_ERROR_REPORTING": "false"}
    command = [sys.executable, "-P", "-c", START.format(before=before, after=after), *arguments]
    return subprocess.check_output(command, cwd=tmp_path, env=inherited | own | variables)


@pytest.mark.parametrize(("setting", "mode"), [("", "online"), ("mode = offline", "offline")])
def test_a_login_to_a_self_hosted_server_counts(tmp_path, setting, mode):
    """These are the files that `wandb login --host` and `wandb offline` write."""
    host = f"127.0.0.1:{free_port()}"
    (tmp_path / ".netrc").write_text(f"machine {host}\n login user\n password local-{'a' * 40}\n")
    settings = tmp_path / ".config" / "wandb" / "settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"[default]\nbase_url = http://{host}\n{setting}\n")
    asked = json.loads(start(tmp_path, "wandb.init = dict", "import json; print(json.dumps(run))"))
    assert (asked["mode"], asked["name"]) == (mode, "mine")


def test_without_a_login_it_is_offline_and_stores_no_token_of_the_command_line(tmp_path):
    arguments = ["--reward_urls", "http://:sesame@127.0.0.1:1", "--hub_token", "sesame"]
    after = "run.log({'a': 1}); run.finish(); assert len(sys.argv) == 5"
    start(
        tmp_path, after=after, arguments=arguments, WANDB_BASE_URL=f"http://127.0.0.1:{free_port()}"
    )
    assert offline_records(tmp_path / "run", "run")[0].display_name == "mine"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if b"sesame" in path.read_bytes()] == []
