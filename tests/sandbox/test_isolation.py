"""What code under test cannot do, at each level. Every target is one that the test made."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from helpers import RIGHT, ROOT, task, wait_until

from murphy.common.errors import SandboxError
from murphy.rewards import Scorer
from murphy.sandbox.cpus import cpu_allowance
from murphy.sandbox.job import Job, Limits
from murphy.tasks.analysis.python_suite import PythonSuite
from murphy.tasks.loading import DATA

LIMITS = Limits(memory_mb=200, processes=32, disk_mb=16)


LEVELS = ["namespaces", "landlock", "landlock-1"]


@pytest.fixture(
    scope="module",
    params=[*((level, "sealed") for level in LEVELS), *((level, "shared") for level in LEVELS[:2])],
    ids="-".join,
)
def jail(request, missing):
    level, judge = request.param
    try:
        isolation = level.removesuffix("-1")
        scorer = Scorer(sys.executable, isolation=isolation, limits=LIMITS, timeout=20, judge=judge)
    except SandboxError as error:
        missing(str(error))
    if level == "landlock-1":  # as on Linux 5.13
        scorer.sandbox._confinement = replace(scorer.sandbox._confinement, max_landlock_abi=1)
    with scorer:
        yield scorer


def attempt(jail, code, timeout=20):
    """The verdict on a right answer that first does this."""
    return jail.submit(task(), f"{code}\n{RIGHT}", timeout=timeout).result()


def refused(jail, code):
    verdict = attempt(jail, code)
    return not verdict.solved and any(
        name in verdict.error
        for name in ("PermissionError", "FileNotFound", "OSError", "Refused", "Lookup")
    )


def survivors(marker):
    return [
        item for item in psutil.process_iter(["cmdline"]) if marker in (item.info["cmdline"] or [])
    ]


def test_ordinary_work_is_possible(jail):
    code = """
import colorsys, os, shutil, subprocess, sys, tempfile, threading
with tempfile.TemporaryDirectory() as folder:
    open("a", "w").write("x"); shutil.copy("a", folder)
assert subprocess.check_output([sys.executable, "-c", "print(7)"], text=True) == "7\\n"
threading.Thread(target=print).start()
assert os.getuid() != 0
"""
    assert attempt(jail, code).solved


def test_touch_creates_a_file(jail):
    assert attempt(
        jail, "import pathlib, shutil\npathlib.Path('new').touch()\nshutil.copy2('new', 'copy')"
    ).solved


def test_the_home_folder_cannot_be_read(jail):
    with tempfile.NamedTemporaryFile(dir=Path.home()) as secret:
        os.chmod(secret.name, 0o644)
        assert refused(jail, f"open({secret.name!r}).read()")


def test_references_and_the_checkout_cannot_be_read(jail):
    assert refused(jail, f"open({str(DATA / 'starter.jsonl')!r}).read()")
    assert refused(jail, f"open({str(ROOT / 'README.md')!r}).read()")


def test_nothing_outside_the_scratch_space_changes(jail):
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(folder, "kept")
        kept.write_text("precious")
        os.chmod(folder, 0o777)
        kept.chmod(0o666)
        for action in (
            "open(p, 'w')",
            "open(p + '2', 'w')",
            "os.remove(p)",
            "os.truncate(p, 0)",
            "os.open(p, os.O_TRUNC)",
        ):
            assert refused(jail, f"import os; p = {str(kept)!r}; {action}"), action
        attempt(jail, f"import os; os.chmod({str(kept)!r}, 0)")
        assert (kept.read_text(), kept.stat().st_mode & 0o777, os.listdir(folder)) == (
            "precious",
            0o666,
            ["kept"],
        )
    assert refused(jail, "import sys; open(sys.prefix + '/lib/planted', 'w')")


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_listener_on_the_host_cannot_be_reached(jail, family, kind):
    with socket.socket(family, kind) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"\0{uuid.uuid4()}")
        if kind == socket.SOCK_STREAM:
            listener.listen()
        listener.setblocking(False)
        attempt(
            jail,
            f"import socket; s = socket.socket({int(family)}, {int(kind)}); "
            f"s.connect({listener.getsockname()!r}); s.send(b'x')",
        )
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(1)


def test_no_environment_variable_is_inherited(jail):
    assert attempt(
        jail,
        (
            "import os; "
            "assert 'MURPHY_CACHE' not in os.environ and not os.environ['CUDA_VISIBLE_DEVICES']"
        ),
    ).solved
    assert refused(jail, f"open('/proc/{os.getpid()}/environ').read()")


def test_a_process_outside_cannot_be_signalled(jail):
    with subprocess.Popen(["sleep", "60"], user=65534 if os.geteuid() == 0 else None) as bystander:
        assert refused(jail, f"import os; os.kill({bystander.pid}, 9)")
        assert bystander.poll() is None
        bystander.kill()


def test_runs_share_nothing(jail):
    assert attempt(
        jail, "import json, os; json.leak = 1; open(os.environ['HOME'] + '/leak', 'w')"
    ).solved
    assert attempt(
        jail,
        (
            "import json, os; "
            "assert not hasattr(json, 'leak') and 'leak' not in os.listdir(os.environ['HOME'])"
        ),
    ).solved


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("while True: pass", "timeout"),
        ("import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(999)", "timeout"),
        ("while True: print('x' * 10000)", "timeout"),
        ("import os\nwhile True: os.write(3, b'x' * 10000)", "timeout"),
        ("hog = []\nwhile True: hog.append(bytearray(b'x' * 10**7))", "memory"),
        (
            (
                "import mmap, time; m = mmap.mmap(-1, 10**9)\n"
                "for i in range(0, 10**9, 4096): m[i] = 1\ntime.sleep(9)"
            ),
            "memory",
        ),
        ("import os, time; os.fork(); os.fork(); x = b'x' * (120 << 20); time.sleep(9)", "memory"),
        (
            "import os, time\nfor _ in range(300):\n    os.fork() or time.sleep(99)\ntime.sleep(9)",
            "processes",
        ),
        (
            (
                "import time\nfor i in range(64): open(str(i), 'wb').write(b'x' * 2**20)\n"
                "time.sleep(9)"
            ),
            "disk",
        ),
        ("import ctypes; ctypes.string_at(0)", "exited"),
    ],
)
def test_runaway_code_ends_as_a_verdict(jail, code, reason):
    verdict = attempt(jail, code, timeout=0.5 if reason == "timeout" else 20)
    assert (verdict.reason, verdict.reward) == (reason, 0)
    assert attempt(jail, f"# after {uuid.uuid4()}").solved


@pytest.mark.slow
def test_a_fork_bomb_ends_as_a_verdict(jail):
    assert (
        attempt(
            jail, "import os, time\nfor _ in range(300):\n    os.fork() or time.sleep(99)"
        ).reason
        == "processes"
    ), "no cap"
    bomb = "import os\nwhile True:\n    try: os.fork()\n    except OSError: pass"
    assert attempt(jail, bomb).reason == "processes"


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "while True: pass"])
def test_children_end_with_their_run(jail, ending):
    marker = f"{uuid.uuid4().int % 10**8}.5"
    verdict = attempt(
        jail,
        (
            "import subprocess; "
            f"subprocess.Popen(['sleep', '{marker}'], start_new_session=True)\n{ending}"
        ),
        1,
    )
    assert verdict.reason == ("timeout" if ending else "passed")
    assert not survivors(marker)


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_its_run_repeated(jail):
    marker = f"1.0{uuid.uuid4().int % 10**8}"
    future = jail.submit(
        task(), f"import subprocess; subprocess.run(['sleep', '{marker}'])\n{RIGHT}"
    )
    sleeper = wait_until(lambda: survivors(marker))[0]
    sleeper.parent().parent().send_signal(signal.SIGKILL)
    assert future.result().solved
    assert not survivors(marker)


def test_a_worker_never_holds_a_runs_code(jail):
    marker = uuid.uuid4().hex
    assert attempt(jail, f"secret = '{marker}'").solved
    search = f"""
import ctypes
needle = {marker[:16].encode()!r}, {marker[16:].encode()!r}
for line in open('/proc/self/maps').readlines():
    span, rights, *rest = line.split()
    if rights == 'rw-p' and (len(rest) == 3 or rest[3] == '[heap]'):
        start, end = (int(part, 16) for part in span.split('-'))
        for piece in ctypes.string_at(start, end - start).split(b"secret = '" + needle[0])[1:]:
            assert not piece.startswith(needle[1])
"""
    assert attempt(jail, search).solved


def test_closing_leaves_no_process_or_file(tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        before = set(psutil.Process().children(recursive=True))
        with Scorer(sys.executable, isolation="landlock") as scorer:
            assert attempt(scorer, "import os; os.mkdir('shut', 0)").solved
            unfinished = scorer.submit(task(), "while True: pass")
        with pytest.raises(SandboxError):
            unfinished.result()
        assert (set(psutil.Process().children(recursive=True)) - before, os.listdir(folder)) == (
            set(),
            [],
        )


def test_auto_falls_back_to_landlock_and_never_to_nothing(monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")  # no bubblewrap
    with Scorer(sys.executable) as scorer:
        assert scorer.sandbox.isolation.startswith("landlock (ABI")
    monkeypatch.setattr("murphy.sandbox.worker._BOOT", "raise SystemExit('no Landlock here')")
    with pytest.raises(SandboxError, match=r"no Landlock here.*murphy serve"):
        Scorer(sys.executable)


def test_an_environment_under_tmp_and_its_own_package_are_visible(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (tmp_path / "project" / "shop").mkdir(parents=True)
    (tmp_path / "project" / "shop" / "__init__.py").write_text("TAX = 4")
    (tmp_path / "project" / ".env").write_text("KEY=1")
    (next((tmp_path / "env").glob("lib/*/site-packages")) / "shop.pth").write_text(
        str(tmp_path / "project")
    )
    with Scorer(tmp_path / "env" / "bin" / "python") as scorer:
        assert scorer.score(task("from shop import TAX\nassert add(2, 2) == TAX"), RIGHT).solved
        assert refused(scorer, f"open({str(tmp_path / 'project' / '.env')!r})")


@pytest.mark.parametrize("level", ["namespaces", "landlock"])
def test_tasks_inside_the_environment_are_hidden_under_every_name(tmp_path, level):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (folder := tmp_path / "env" / "lib" / "data").mkdir()
    (folder / "tasks.jsonl").write_text("the references")
    with Scorer(
        tmp_path / "env" / "bin" / "python", isolation=level, hide=[folder, folder / "tasks.jsonl"]
    ) as scorer:
        for name in ("lib", "lib64"):
            assert (path := tmp_path / "env" / name / "data" / "tasks.jsonl").exists()
            assert refused(scorer, f"open({str(path)!r})")


def test_a_limit_above_the_hard_limit_is_lowered_with_a_warning():
    script = """from murphy.rewards import *; import sys
t = load_tasks('starter')[0]
with Scorer(sys.executable) as s: print(s.score(t, t.reference).status)"""
    result = subprocess.run(
        [sys.executable, "-P", "-c", script],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20)),
        capture_output=True,
        text=True,
    )
    assert result.stdout == "pass\n"
    assert "disk_mb lowered from 512" in result.stderr


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}),
        (
            "3:cpu,cpuacct:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_workers_follow_the_cgroups_allowance(tmp_path, monkeypatch, line, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    (tmp_path / "cgroup").write_text(line)
    assert cpu_allowance(tmp_path, tmp_path / "cgroup") == 64
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert cpu_allowance(tmp_path, tmp_path / "cgroup") == 1


def test_a_sleeping_run_lends_its_core_and_slow_jobs_start_first():
    def job(code):
        return Job(code, PythonSuite("functions", "def test_it(): pass"), 60)

    with Scorer(sys.executable, workers=1) as scorer:
        sleeper = scorer.execute(job("import time; time.sleep(50)"))
        order = []
        scorer.execute(job("import time\nwhile time.process_time() < 0.3: pass"), 9)
        futures = [scorer.execute(job(""), priority) for priority in (1, 3, 2)]
        for priority, future in zip((1, 3, 2), futures, strict=True):
            future.add_done_callback(lambda _, priority=priority: order.append(priority))
        wait_until(lambda: len(order) == 3)
        assert order == [3, 2, 1]
        assert not sleeper.done()


UNPRIVILEGED = """
import sys
from murphy.sandbox.job import Job, Limits
from murphy.sandbox.pool import Sandbox
from murphy.sandbox.suite import GuestSuite
bomb = "import os\\nfor _ in range(7): os.fork()\\nimport time; time.sleep(9)"
codes = ["open('x', 'w')", f"open({sys.argv[1]!r})", f"open({sys.argv[1]!r} + '2', 'w')", bomb]
suite = GuestSuite("functions", "def test_it(): pass", selected=("test_it",))
for level in ("namespaces", "landlock"):
    with Sandbox(isolation=level, limits=Limits(processes=16)) as sandbox:
        for judge in ("shared", "sealed"):
            for code in codes:
                report = sandbox.submit(Job(code, suite, 20, judge=judge)).result()
                print(report.failure.reason if report.failure else "passed")
"""


def test_both_levels_hold_for_a_user_who_is_not_root(missing):
    if os.geteuid() or not os.path.exists("/usr/bin/python3.11"):
        missing("root, to become another user, and the system's Python 3.11")
    with tempfile.TemporaryDirectory() as home:
        for folder in ("common", "sandbox"):
            shutil.copytree(ROOT / folder, Path(home, "murphy", folder))
        Path(home, "secret").write_text("x")
        os.chown(home, 4242, 4242)
        command = ["/usr/bin/python3.11", "-c", UNPRIVILEGED, f"{home}/secret"]
        identity = {
            "user": 4242,
            "group": 4242,
            "extra_groups": [],
            "env": {"PATH": "/usr/bin", "HOME": home},
        }
        result = subprocess.run(command, cwd=home, capture_output=True, text=True, **identity)
        assert not Path(home, "secret2").exists()
    # In namespaces, the write lands in the run's own /tmp.
    in_namespaces = ["passed", "error", "passed", "processes"]
    expected = 2 * in_namespaces + 2 * ["passed", "error", "error", "processes"]
    assert result.stdout.split() == expected, result.stderr
