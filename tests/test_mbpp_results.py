"""The results of `mbpp` and its replication, in benchmarks/results."""

import csv
import json
import lzma
import random
from collections import Counter

import pytest
from first_answers import first_answers, kinds_table, turned_right, turns_table
from helpers import ROOT
from kept_results import changed_outcomes, curve, marks_of

from murphy.evaluation.records import Manifest, read_episodes
from murphy.reports.comparison import compare
from murphy.reports.outputs import to_markdown
from murphy.reports.sources import load_results

pytestmark = pytest.mark.slow

RESULTS = ROOT / "benchmarks" / "results" / "mbpp"
REPLICATION = RESULTS.with_name("mbpp-replication")
EVALUATIONS = sorted(
    folder for kept in (RESULTS, REPLICATION) for folder in (kept / "evaluations").iterdir()
)
IN_THE_README = {"Base": "Base", "GRPO": "GRPO", "MURPHY-MaRS": "MURPHY", "Focused": "`focused`"}
METHODS = set(IN_THE_README)
PAGE = (ROOT / "docs" / "mbpp.md").read_text()
README = (ROOT / "README.md").read_text()


def table(comparison, title):
    """The report's table of this title, with the empty lines around it."""
    blocks = to_markdown(comparison).split("\n\n")
    return f"\n\n{blocks[blocks.index(f'## {title}') + 1]}\n\n"


@pytest.fixture(scope="module")
def comparison():
    return compare(load_results([RESULTS]), allow_differences=True)


@pytest.fixture(scope="module")
def replication():
    return compare(load_results([REPLICATION]))


@pytest.fixture(scope="module")
def answers(mbpp):
    return first_answers(RESULTS, mbpp)


def test_they_are_small_and_name_no_folder_of_a_machine():
    files = [path for path in [*RESULTS.rglob("*"), *REPLICATION.rglob("*")] if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 10e6
    assert [path for path in files if path.suffix == ".json" and '"/' in path.read_text()] == []


@pytest.mark.parametrize("folder", EVALUATIONS, ids=lambda folder: folder.name)
def test_an_evaluation_is_whole_and_quotes_no_task(folder, mbpp):
    rows = lzma.decompress((folder / "episodes.jsonl.xz").read_bytes()).decode().splitlines()
    manifest = (folder / "eval.json").read_text()
    ids = [json.loads(row)["task_id"] for row in rows]
    assert sorted(map(int, ids)) == sorted([*range(11, 511)] * 3)
    for task_id, row in zip(ids, rows, strict=True):
        lines = [json.dumps(line)[1:-1] for line in marks_of(mbpp[task_id])]
        assert [line for line in lines if line in row or line in manifest] == []


@pytest.mark.parametrize("folder", EVALUATIONS, ids=lambda folder: folder.name)
def test_a_sample_of_right_and_wrong_answers_scores_as_kept(folder, mbpp, scorer):
    draws, episodes = random.Random(folder.name), read_episodes(folder)
    right = [episode for episode in episodes if episode.attempts[-1].solved]
    sample = draws.sample(right, 5) + draws.sample(episodes, 5)
    assert list(changed_outcomes(Manifest.load(folder), sample, mbpp, scorer)) == []


@pytest.mark.parametrize(
    "title", ["Methods", "Method against method at Iter-1", "Method against method at Iter-3"]
)
def test_the_docs_show_the_reports_table(comparison, title):
    assert table(comparison, title) in PAGE


@pytest.mark.parametrize("title", ["Methods", "Method against method at Iter-1"])
def test_the_docs_show_the_replications_table(replication, title):
    assert table(replication, title) in PAGE


def test_the_readme_shows_the_replications_rates(replication):
    rates = {method.name: 100 * method.by_iteration[0] for method in replication.methods}
    assert f"from {rates['Base']:.1f} to {rates['GRPO']:.1f}%" in README


def test_the_readme_shows_each_methods_first_and_last_rate(comparison):
    rates = {method.name: method.by_iteration for method in comparison.methods}
    for name, shown in IN_THE_README.items():
        first, *_, last = rates[name]
        assert f"{shown} {100 * first:.1f} / {100 * last:.1f}%" in README


def test_the_docs_show_what_changed_in_the_first_answers(answers):
    assert kinds_table(answers) in PAGE
    assert turns_table(answers) in PAGE


def test_the_docs_show_what_changed_in_the_replications_first_answers(mbpp):
    rows = [
        row.strip("| ").split(" | ")
        for row in turns_table(first_answers(REPLICATION, mbpp)).splitlines()
    ]
    points = {kind: gain for kind, *_, gain in rows}
    assert f"brings {points['Wrong name']} points, and *Other* brings {points['Other']}." in PAGE


def test_the_curve_names_each_method():
    image = curve(RESULTS).decode()
    assert [name for name in (*METHODS, "blind control") if name not in image] == []


def test_controls_of_single_seeds_are_not_tested_at_iter_1():
    first_seed = [folder for folder in EVALUATIONS if folder.name.endswith("seed1")]
    pairs = compare(load_results(first_seed), allow_differences=True).first_method_pairs
    assert len(pairs) == 6
    assert {name for pair in pairs for name in (pair.a, pair.b)} == METHODS


def test_the_labels_are_of_the_seeded_sample_and_the_docs_count_them(answers):
    turned = turned_right([answer for answer in answers if answer.seed == 1], 50)
    read = [(one.method, one.task_id, str(one.repeat)) for _, one in turned]
    rows = list(csv.DictReader((RESULTS / "model-labelled.csv").read_text().splitlines()))
    assert [(row["method"], row["task_id"], row["repeat"]) for row in rows] == read
    for label, count in Counter(row["label"] for row in rows).items():
        assert f"| {label} | {count} |" in PAGE
