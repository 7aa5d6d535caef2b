"""Runs one check in this process: `python -m murphy.train.checkup CHECK FOLDER SHAPE [GPU]`.

Libraries print what they like, so findings go to findings.jsonl in the check's own folder.
"""

import os
import signal
import sys
from pathlib import Path

import torch
from torch.distributed.elastic.multiprocessing.errors import record

from ...common.files import append_journal
from ...sandbox.guest import kernel
from . import gradients, runs
from .setting import SHAPES, Setting

CHECKS = {
    "gradients": gradients.check_gradients,
    "training": runs.check_training,
    "resume": runs.check_resume,
    "sync": runs.check_sync,
    "fsdp2": runs.check_fsdp2,
    "server": runs.check_server,
}


@record  # so that a launcher's last lines hold the cause of a rank's failure
def main(check: str, folder: str, shape: str, second_gpu: str = "") -> None:
    """Write each finding as it is made, so that a crash loses none."""
    kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)  # a rank is in no one's process group
    setting = Setting(Path(folder), SHAPES[shape], second_gpu)
    for state, subject, text in CHECKS[check](setting):
        if os.environ.get("RANK", "0") == "0":
            finding = {"state": state, "subject": subject, "text": text}
            append_journal(setting.work / "findings.jsonl", finding)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
