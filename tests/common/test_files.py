import errno
import gzip
import lzma
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from murphy.common.errors import InputError, WriteError
from murphy.common.files import append_journal, exclusive, read_journal, writing

# Runs on a real file system of 64 KiB.
FILLING = """
import os, sys
from pathlib import Path
from murphy.common.errors import WriteError
from murphy.common.files import append_journal, write_json, write_text
disk, large = Path(sys.argv[1]), os.urandom(100_000).hex()
write_text(disk / "kept.json", "before")
for write, name in [(write_json, "kept.json"), (write_json, "a.gz"), (append_journal, "log")]:
    try:
        write(disk / name, {"text": large})
    except WriteError as error:
        print(error)
print((disk / "kept.json").read_text(), sorted(os.listdir(disk)))
"""


def test_a_full_disk_gives_the_file_and_the_cause_and_keeps_what_was_there(tmp_path, missing):
    bwrap = shutil.which("bwrap") or missing("bubblewrap")
    mounts = [bwrap, "--dev-bind", "/", "/", "--size", "65536", "--tmpfs", tmp_path]
    command = [*mounts, sys.executable, "-P", "-c", FILLING, tmp_path]
    *errors, left = subprocess.check_output(command, text=True).splitlines()
    assert errors == [
        f"cannot write {tmp_path / name}: No space left on device. "
        "Free some space there, and run it again."
        for name in ("kept.json", "a.gz", "log")
    ]
    assert left == "before ['kept.json', 'log']"


def test_the_error_is_still_an_os_error_and_crosses_ranks():
    with pytest.raises(OSError) as raised:
        append_journal(Path("/dev/full"), {})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.errno, copy.filename, str(copy)) == (errno.ENOSPC, "/dev/full", str(raised.value))


def test_failed_writes_of_torch_and_safetensors_are_understood(tmp_path):
    import resource

    import torch
    from safetensors.torch import save_file

    tensors, limits = {"a": torch.zeros(1 << 22)}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 23, limits[1]))
    try:
        for save, cause in [(save_file, "File too large"), (torch.save, "cut short")]:
            with pytest.raises(WriteError, match=f"weights: .*{cause}"), writing(Path("weights")):
                save(tensors, tmp_path / "weights")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(FileNotFoundError), writing(tmp_path):
        (tmp_path / "absent").read_text()


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("xz", lzma)])
def test_a_journal_may_be_packed(tmp_path, suffix, module):
    packed = tmp_path / f"rows.jsonl.{suffix}"
    packed.write_bytes(module.compress(b'{"a": 1}\n{"a"'))
    assert read_journal(tmp_path / "rows.jsonl") == [{"a": 1}]
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{suffix}: the .* data is damaged"):
        read_journal(tmp_path / "rows.jsonl")


def test_a_folder_has_one_writer_also_where_files_cannot_be_locked(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    monkeypatch.setattr("murphy.common.files._LEASE_SECONDS", 1.5)
    with exclusive(tmp_path), pytest.raises(InputError, match="another process is writing"):
        exclusive(tmp_path).__enter__()
    with exclusive(tmp_path):
        assert (tmp_path / ".lock.lease").exists()
