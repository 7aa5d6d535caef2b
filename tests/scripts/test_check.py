import json
import sys

import pytest
from helpers import ASSERTS, WRONG, row, write_rows

from murphy.scripts.main import main

USABLE = row(ASSERTS, prompt="Write add(a, b), so that add(2, 2) == 4.")
BROKEN = row(ASSERTS, task_id="broken", solution=WRONG)
UNVERIFIED = row(ASSERTS, task_id="unverified", solution="")
TRIVIAL = row("assert add(1, 1) == 2\nassert add(2, 0) == 2", task_id="trivial")


@pytest.fixture
def check(tmp_path, capsys):
    def run(rows, *options):
        tasks = write_rows(tmp_path / "tasks.jsonl", rows)
        common = ["--tasks", str(tasks), "--python", sys.executable, "--repeats", "1"]
        return main(["check", *common, *options]), *capsys.readouterr()

    return run


def test_it_counts_each_standing_and_says_what_no_work_earns(check):
    code, out, _ = check([USABLE, BROKEN, UNVERIFIED, TRIVIAL], "--judge", "shared")
    assert code == 0
    assert "broken: its reference fails" in out
    assert "2 of 3 references pass; 2 of 4 tasks are usable" in out
    assert "1 not verified" in out
    assert "Judged sealed: 0. Judged shared: 4." in out
    words = " ".join(out.split())
    assert (
        "leaves out 1, in which a stub that gives one constant passes every test: trivial" in words
    )
    assert "the best stub 0.250 (2) 0.000 (0) 0.000 (0)" in words
    assert "a copy of the shown values 0.625 (2) 0.000 (0) 0.000 (0)" in words


def test_its_json_keeps_the_released_keys(check):
    rows = json.loads(check([USABLE, BROKEN, UNVERIFIED], "--json")[1])
    assert rows["broken"].keys() >= {"problem", "detail", "seconds", "repeats", "timeout", "judge"}
    assert [one["standing"] for one in rows.values()] == ["usable", "unusable", "not verified"]
    assert rows["add"]["shown"] == ["test_1"]
    assert rows["add"]["copy"] == {"fraction": 0.75, "binary": 0, "informative": 0}
    assert rows["add"]["baseline"]["stub_passes"] == 1
    assert "stub" not in json.loads(check([USABLE], "--json", "--no-stubs")[1])["add"]


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize("only", [BROKEN, UNVERIFIED], ids=["broken", "unverified"])
def test_it_fails_when_no_task_is_usable(check, only, options):
    code, out, errors = check([only], *options)
    assert code == 1
    assert "no task is" in errors
    assert ("not verified" in out) == (only is UNVERIFIED)
