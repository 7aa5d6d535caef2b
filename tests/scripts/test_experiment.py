import json
import re
import shlex

import pytest
from helpers import row, write_rows
from tiny_models import options

from murphy.common.errors import InputError
from murphy.common.hub import HubError
from murphy.evaluation.records import Manifest
from murphy.scripts import experiment as command
from murphy.scripts.main import main
from murphy.tasks import named_sets
from murphy.train.experiments.experiment import Experiment


def load(name, overrides):
    return Experiment.load(str(name), overrides=shlex.split(overrides))


@pytest.fixture
def write(tiny, tmp_path):
    def write_file(**keys):
        spec = {
            "output_dir": str(tmp_path / "out"),
            "train": options(tiny(), "", max_steps=1, retry_view="feedback"),
            "methods": {"A": {}, "B": {"credit": "mers", "learning_rate": 0.1}},
            "evaluation": {"tasks": "starter:test", "limit": 1, "iterations": 2},
        }
        (path := tmp_path / "experiment.yaml").write_text(json.dumps(spec | keys))
        return str(path)

    return write_file


def test_the_command_line_wins_and_the_narrower_key_wins_there(write):
    base, a, b = load(
        write(),
        "--methods.A.learning_rate 2e-4 --learning-rate=1e-5 --seeds 7 --use_peft "
        "--num_generations 4 2 --response_prefix '```python\\n' --model_revision 0123 "
        "--evaluation.retry-view latest --evaluation.limit null",
    ).jobs
    assert [job.recipe["learning_rate"] for job in (a, b)] == [2e-4, 1e-5]
    names = ("use_peft", "num_generations", "response_prefix", "model_revision")
    assert [b.recipe[name] for name in names] == [True, [4, 2], "```python\n", "0123"]
    assert (b.seed, base.evaluation["retry_view"]) == (7, "latest")
    assert "--limit" not in b.eval_arguments()


def test_a_backbones_override_wins_over_its_methods_and_over_one_for_all(write):
    path = write(backbones={"x": {}, "y": {}})
    jobs = load(path, "--backbones.x.learning_rate 2e-4 --learning_rate 1e-5 --methods B").jobs
    rates = {job.name: job.recipe["learning_rate"] for job in jobs if job.seed}
    assert rates == {"x/B-seed1": 2e-4, "y/B-seed1": 1e-5}


def test_backbones_and_methods_are_chosen_by_name():
    words = "--backbones qwen3-1.7b --methods GRPO --seeds 2 --backbones.qwen3-1.7b.beta 0.5"
    jobs = load("paper", words).jobs
    assert [job.name for job in jobs] == ["qwen3-1.7b/Base", "qwen3-1.7b/GRPO-seed2"]
    assert jobs[1].recipe["beta"] == 0.5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("--max_step 3", "--max_step: unknown option max_step; did you mean max_steps"),
        ("--beta high", "the command line: beta"),
        ("--limit 3", "--evaluation.limit"),
        ("--seed 3", "use --seeds"),
        ("--seeds one", "the command line, at seeds"),
        ("--methods C", "C is not among the methods: A, B"),
        ("--evaluation.a.b 1", "no such key"),
        ("--methods.A.max_steps 5", "budgets differ"),
        ("--push_to_hub true", "murphy export --push"),
        ("stray", "unexpected argument"),
    ],
)
def test_a_wrong_override_is_named(write, overrides, message):
    with pytest.raises(InputError, match=message):
        load(write(), overrides)


@pytest.mark.parametrize(
    ("control", "message"),
    [
        ({"methods": ["C"], "reflect": True}, "names C; the methods are Base, A, B"),
        ({"methods": "A"}, "changes nothing"),
        ({"repeat": 2}, "Base-x: unrecognized arguments: --repeat 2"),
        ({"repeats": 0}, "Base-x: repeats must be greater than 0"),
        ({"limit": 2}, "may not change limit"),
        ({"retry_view": "blind", "temperature": 0}, "Base-x: blind retries"),
    ],
)
def test_a_wrong_control_is_refused_before_training(write, capsys, control, message):
    assert main(["experiment", write(controls={"x": control})]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_each_seed_can_sample_for_itself_and_base_then_does_with_each(
    write, tmp_path, monkeypatch, capsys
):
    commands = []

    def in_this_process(_, words):
        commands.append(words[4])
        assert main(words[4:]) == 0

    monkeypatch.setattr(command, "_call", in_this_process)
    path = write(seeds=[4, 7], controls={"blind": {"methods": "Base", "retry_view": "blind"}})
    words = ["--sample_each_seed", "--methods", "A", "--evaluation.temperature", "0.8"]
    assert main(["experiment", path, *words]) == 0
    assert (commands.count("train"), commands.count("eval")) == (2, 6)
    manifests = map(Manifest.load, (tmp_path / "out/model/evaluations").iterdir())
    assert {one.name: one.seed for one in manifests} == {
        f"{row}-seed{seed}": seed for row in ("Base", "Base-blind", "A") for seed in (4, 7)
    }
    report = json.loads((tmp_path / "out/model/report/report.json").read_text())
    assert [len(one["seeds"]) for one in report["methods"]] == [2, 2, 2]
    assert re.search(r"Base .* 4: [\d.]+, 7: [\d.]+", capsys.readouterr().out)
    with pytest.raises(InputError, match="sample_each_seed sets each evaluation's seed"):
        load(path, "--sample_each_seed --evaluation.seed 3")


def dry_run(capsys, *words):
    assert main(["experiment", *words, "--dry_run"]) == 0
    return [re.split(r"  +", line.strip()) for line in capsys.readouterr().out.splitlines()[1:]]


def test_a_dry_run_counts_the_jobs_and_says_which_fit(write, tmp_path, capsys):
    path = write(controls={"blind": {"methods": "A", "retry_view": "blind"}}, warm_start={})
    words = shlex.split("--num_generations 4 2 --prompts_per_step 3 --max_steps 5 --seeds 1 2")
    *rows, total = dry_run(capsys, path, *words, "--gpus", "1x80", "--methods.B.gpus", "1x1")[:-1]
    assert rows[0] == ["0", "model/Base", "missing", "1"]
    assert rows[2][:-1] == ["2", "model/A-seed1", "missing", "2", "5", str((4 + 4 * 2) * 3 * 5)]
    assert [cells[-1].partition(":")[0] for cells in rows[1:]] == ["yes", "yes", "no", "yes", "no"]
    assert total == ["Missing: 6 of 6 jobs, with at most 720 training rollouts."]
    assert not (tmp_path / "out").exists()


def test_a_dry_run_says_what_it_cannot_know(write, capsys, monkeypatch):
    def unreachable(repo, *_):
        raise HubError(f"cannot load {repo}")

    monkeypatch.setattr(named_sets, "iter_hub_records", unreachable)
    words = "--train_tasks mbpp:train --max_steps -1 --num_generations 6 --model_name_or_path ./no"
    _, a, _, total, tasks, memory = dry_run(capsys, write(), *words.split(), "--num_train_epochs=2")
    assert (a[-3:], total) == (["?", "12 a task", "?"], ["Missing: 3 of 3 jobs."])
    assert tasks[0].startswith("The tasks were not checked or counted: cannot load google")
    assert memory[0].startswith("Memory was not planned for model: no model at ./no")


@pytest.mark.slow
def test_a_control_evaluates_the_same_model_and_is_a_row_in_each_sets_report(
    write, tmp_path, monkeypatch, capsys
):
    calls = []

    def in_this_process(job, words):
        calls.append((job.label, words[4]))
        assert main(words[4:]) == 0

    monkeypatch.setattr(command, "_call", in_this_process)
    sets = ["starter:test", str(write_rows(tmp_path / "own.jsonl", [row()]))]
    words = ["--methods", "A", "--evaluation.feedback_budget", "30", "--evaluation.tasks", *sets]
    for job in ("model/A-seed1", "0"):
        assert main(["experiment", write(), *words, "--job", job]) == 0
    assert calls == [("A-seed1", "train"), ("A-seed1", "eval"), ("Base", "eval")]
    calls.clear()
    path = write(controls={"blind": {"methods": ["Base", "A", "B"], "feedback": "resample"}})
    assert main(["experiment", path, *words]) == 0
    assert calls == [("Base-blind", "eval"), ("A-blind-seed1", "eval")]
    root = tmp_path / "out" / "model"
    plain, blind = (
        Manifest.load(root / "evaluations" / name / "own") for name in ("A-seed1", "A-blind-seed1")
    )
    assert (blind.weights, blind.train_seed) == (plain.weights, 1)
    settings = [(one.protocol.retry_view, one.protocol.feedback_budget) for one in (plain, blind)]
    assert settings == [("feedback", 30), ("blind", 30)]
    episode = json.loads((root / "evaluations" / "A-seed1/own/episodes.jsonl").read_text())
    assert len(episode["attempts"][0]["feedback"]) <= 30
    report, other = (
        json.loads((root / "report" / name / "report.json").read_text())
        for name in ("own", "starter-test")
    )
    assert (report["task_ids"], other["task_ids"][0][:8]) == (["add"], "Starter/")
    assert [one["name"] for one in report["methods"]] == [
        "Base",
        "Base-blind",
        "A",
        "A-blind",
    ]

    calls.clear()
    capsys.readouterr()
    assert {cells[2] for cells in dry_run(capsys, path, *words, "--gpus", "8x80")[:2]} == {"done"}
    assert main(["experiment", path, *words, "--max_steps", "2"]) == 1
    assert "A-seed1 was evaluated with max_steps 1, which is now 2" in capsys.readouterr().err
    assert calls == []


def test_an_experiments_later_jobs_take_the_defaults_that_its_first_began_with(write):
    experiment = Experiment.load(str(write()))
    first, second = [job for job in experiment.jobs if job.method != "Base"][:2]
    assert command._former_defaults(experiment, second) == {}
    (first.run / "checkpoint-1").mkdir(parents=True)
    config = {"reward": "fraction", "train_feedback": "visible"}
    (first.run / "run.json").write_text(json.dumps({"format": 2, "config": config}))
    assert command._former_defaults(experiment, second) == {"reward": "fraction"}


def test_base_and_all_methods_are_evaluated_in_one_environment_with_the_same_tools(write):
    base, *_ = load(write(), "--environment edit --tools a:f --max_tool_calling_iterations 2").jobs
    names = ("environment", "tools", "max_tool_calls")
    assert [base.evaluation[name] for name in names] == ["edit", ["a:f"], 2]
    assert not load(write(), "").jobs[0].evaluation.keys() & set(names)
    for name, value in (("environment", "edit"), ("tools", "a:f")):
        with pytest.raises(InputError, match=f"differ in {name}, so name one for all"):
            load(write(), f"--methods.A.{name} {value}")
    words = "--methods.A.environment_factory a:Game --methods.A.tools a:f --evaluation.tools []"
    _, a, _ = load(write(), f"{words} --evaluation.environment code").jobs
    assert " ".join(a.eval_arguments()).count("--tools  --environment code") == 1


def test_a_wrong_reward_function_of_a_later_method_is_refused_at_once(write, tmp_path, capsys):
    (tmp_path / "r.py").write_text("def score(text): return 1")
    assert main(["experiment", write(), "--methods.B.reward_funcs", f"{tmp_path}/r.py:score"]) == 1
    assert "model/B-seed1: " in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


GAME = """
class Game:
    def reset(self, number, **row):
        return f"Say {number}."

    def get_reward(self):
        return 0.5
"""


@pytest.mark.slow
def test_an_experiment_runs_on_rows_without_tests(write, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_call", lambda _, words: main(words[4:]))
    (tmp_path / "game.py").write_text(GAME)
    rows = [{"number": number, "split": "train" if number else "test"} for number in range(3)]
    tasks = write_rows(tmp_path / "rows.jsonl", rows)
    own = {"environment_factory": "game.py:Game", "train_tasks": f"{tasks}:train", "max_steps": 1}
    path = write(train=options(tiny(), "", **own), evaluation={"tasks": f"{tasks}:test"})
    assert main(["experiment", path, "--methods", "A"]) == 0
    manifests = map(Manifest.load, (tmp_path / "out/model/evaluations").iterdir())
    (environment,) = {one.protocol.environment for one in manifests}
    assert "Game" in environment
    assert (tmp_path / "out/model/report/report.html").exists()
