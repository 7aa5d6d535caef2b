"""`murphy launch`: train on several GPUs, with one of the accelerate files that ship."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from ..common.errors import InputError
from ..common.flags import parser_for, positional
from ..common.options import option

_FILES = Path(__file__).resolve().parents[1] / "configs" / "accelerate"
_SHIPPED = sorted(path.stem for path in _FILES.glob("*.yaml"))


@dataclass(kw_only=True)
class Options:
    """Run `murphy train` under `accelerate launch`. All other flags are training options."""

    sharding: str = positional("HOW", f"{', '.join(_SHIPPED)}, or an accelerate file of your own.")
    num_processes: PositiveInt | None = option(None, "On all machines. Default: one a GPU.")
    num_machines: PositiveInt | None = option(None, "Run the command on each of them.")
    machine_rank: NonNegativeInt | None = option(None, "Which of them this is, from 0.")
    main_process_ip: str | None = option(None, "The address of machine 0.")
    main_process_port: NonNegativeInt | None = option(None, "A free port there.")


def main(argv: Sequence[str]) -> None:
    """Become the launcher, so that it gets this process's signals and gives its status."""
    command = launch_command(argv)
    os.execv(command[0], command)


def launch_command(argv: Sequence[str]) -> list[str]:
    """The `accelerate launch` that these words stand for."""
    args, training = parser_for(Options, "launch").parse_known_args(argv)
    settings = {name: value for name, value in vars(args).items() if value is not None}
    file = Path(settings.pop("sharding"))
    if args.sharding in _SHIPPED:
        file = _FILES / f"{args.sharding}.yaml"
        settings["num_processes"] = args.num_processes or _gpus_here() * (args.num_machines or 1)
    elif not file.is_file():
        raise InputError(f"launch takes {', '.join(_SHIPPED)} or a file first, not {str(file)!r}")
    flags = [f"--{name}={value}" for name, value in settings.items()]
    launcher = [sys.executable, "-P", "-m", "accelerate.commands.launch", "--quiet"]
    return [*launcher, f"--config_file={file}", *flags, "-m", "murphy.scripts", "train", *training]


def _gpus_here() -> int:
    import torch

    if not torch.cuda.device_count():
        raise InputError("this machine has no GPU; `murphy train` needs none")
    return torch.cuda.device_count()
