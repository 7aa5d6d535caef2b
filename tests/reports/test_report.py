import csv
import io
import json
import os
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from synthetic import HOSTILE, chromium_page, first_solved, write_evaluation, write_experiment

from murphy.common import tracking
from murphy.reports.outputs import printable
from murphy.scripts.compare import main

pytestmark = pytest.mark.slow

PUBLISHED = """source: A paper
figures: {org/model: {GRPO: {1: 10.58, 3: 20.49}}, other/model: {GRPO: {1: 99.99}}}
"""


@pytest.fixture(scope="module")
def browser(missing):
    with chromium_page(missing) as opened:
        yield opened


def open_report(browser, folder):
    page, requests, errors = browser
    requests.clear()
    page.goto((folder / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert not errors
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


def test_report_of_an_experiment(browser, tmp_path, capsys):
    (tmp_path / "paper.yaml").write_text(PUBLISHED)
    out = tmp_path / "out"
    main(
        [
            str(write_experiment(tmp_path, seeds=2)),
            "--out",
            str(out),
            "--published",
            str(tmp_path / "paper.yaml"),
        ]
    )
    page, report = open_report(browser, out), json.loads((out / "report.json").read_text())
    assert page.inner_text("body").startswith("Best at Iter-1")
    charts = page.eval_on_selector_all("figure", "figures => figures.map(figure => figure.id)")
    assert charts == [
        f"chart-{name}"
        for name in (
            "iterations",
            "tokens",
            "training",
            "training_tokens",
            "p_values",
            "disagreements",
        )
    ]
    assert "wrong answer" in page.inner_text("#failures")
    assert "Visualization (12)" in page.inner_text("#domains")
    gained = report["changes"][0]["gained"][0]["task_id"]
    task = page.locator(".gained .task").first
    task.locator("summary").click()
    assert task.inner_text().startswith(gained)
    assert all(code in task.inner_text() for code in ("return a - b", "return a + b"))
    for width in (400, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    for text in (page.inner_text("body"), (out / "report.md").read_text(), capsys.readouterr().out):
        for fact in (
            "8 to 72",
            "cc-by-nc-4.0",
            "feedback=visible",
            "Published",
            "A paper",
            "20.49",
        ):
            assert fact in text
        assert "99.99" not in text
    figure = report["published"]["figures"][1]
    assert (figure["published"], figure["measured"]) == (0.2049, report["methods"][1]["pass1"])


def test_hostile_names_stay_text_and_caveats_reach_every_output(browser, tmp_path, capsys):
    outcomes = {HOSTILE: "01", "a;@SUM(A1)": "00"}
    write_evaluation(
        tmp_path / "a",
        outcomes,
        name=HOSTILE,
        unusable={HOSTILE: HOSTILE},
        licenses={HOSTILE: HOSTILE},
    )
    write_evaluation(tmp_path / "b", outcomes, protocol={"feedback": "all"})
    out = tmp_path / "out"
    main([str(tmp_path), "--out", str(out), "--allow-differences"])
    terminal, page = capsys.readouterr().out, open_report(browser, out)
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "out"]
    assert sorted(os.listdir(out)) == ["outcomes.csv", "report.html", "report.json", "report.md"]

    assert page.inner_text("#models td") == printable(HOSTILE)
    assert page.locator("script, img[onerror]").count() == 0
    assert printable(HOSTILE) in terminal
    assert "\x1b" not in terminal
    for text in (terminal, *(path.read_text() for path in out.iterdir())):
        assert "differs in feedback" in text
        assert "upper bound" in text

    rows = list(csv.DictReader((out / "outcomes.csv").read_text().splitlines()))
    assert [row["task_id"] for row in rows[:2]] == [f"'{printable(HOSTILE)}", "a;'@SUM(A1)"]
    assert (rows[0]["model"][0], rows[0]["iter_1"], rows[0]["iter_2"]) == ("'", "0.0", "1.0")

    rendered = (
        MarkdownIt("commonmark", {"html": True})
        .enable("table")
        .render((out / "report.md").read_text())
    )
    assert "<script" not in rendered
    assert "<img" not in rendered
    page.goto("about:blank")
    page.set_content(rendered)
    assert page.inner_text("td") == printable(HOSTILE)


def test_a_narrow_terminal_breaks_no_number(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")
    main([str(write_experiment(tmp_path, seeds=1)), "--markdown"])
    rows = [
        line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")
    ]
    numbers = [cell for row in rows for cell in row[1:-1] if "±" in cell or cell.endswith(")")]
    main([str(tmp_path)])
    terminal = capsys.readouterr().out
    assert len(numbers) > 20
    assert [number for number in numbers if number not in terminal] == []


def test_an_ascii_locale_still_prints(tmp_path, monkeypatch):
    monkeypatch.setattr(
        sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    )
    main([str(write_evaluation(tmp_path / "a", first_solved(7), name="Zoë"))])
    assert rb"Zo\xeb scores 17.5%" in sys.stdout.buffer.getvalue()


def test_wandb_gets_the_tables_offline_and_stdout_stays_json(tmp_path, missing):
    try:
        import wandb  # noqa: F401
    except ImportError:
        missing("wandb")
    write_evaluation(tmp_path / "a", first_solved(7))
    folders = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("DATA", "CACHE", "CONFIG")}
    command = [
        sys.executable,
        "-m",
        "murphy.scripts",
        "compare",
        "a",
        "--json",
        "--out",
        "out",
        "--wandb-group",
        "g7",
    ]
    environment = {**os.environ, **folders, "WANDB_MODE": "offline"}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert json.loads(done.stdout)["models"][0]["pass1"] == 7 / 40
    (run,) = (tmp_path / "out" / "wandb").glob("offline-run-*")
    log = next(run.glob("*.wandb")).read_bytes()
    assert all(part in log for part in (b"g7", b"compare/models", b"compare/report", b"17.5%"))


@pytest.mark.parametrize(
    ("logged_in", "environment", "mode"),
    [
        (False, {}, "offline"),
        (True, {}, "online"),
        (True, {"WANDB_MODE": "disabled"}, "disabled"),
    ],
)
def test_wandb_goes_online_only_with_a_login(tmp_path, monkeypatch, logged_in, environment, mode):
    """tests/common/test_tracking.py has real logins."""
    monkeypatch.setattr("wandb.init", dict)
    monkeypatch.setattr("wandb.run", None)
    monkeypatch.setattr("wandb.login", lambda **_: logged_in)
    monkeypatch.setattr(os, "environ", dict(environment))
    options = tracking.start_wandb(name="n", directory=tmp_path, run_id="abc", job_type="train")
    assert (options["mode"], options["resume"], options["project"]) == (mode, "allow", "murphy-rl")
    assert os.environ["WANDB_ERROR_REPORTING"] == "false"
