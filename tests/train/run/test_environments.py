"""Training in other environments than `code`, with tools, and with TRL's arguments."""

import json
import threading

import pytest
import torch
import yaml
from datasets import Dataset
from helpers import RIGHT, WRONG, ScriptedSampler, fenced, row, write_rows
from tiny_models import byte_tokenizer, config, stop_after, trees_in, weights_in
from tool_calls import add, call, echo

from murphy.common.errors import InputError
from murphy.evaluation.runs import RunFolder
from murphy.train import (
    Algorithm,
    Environment,
    Example,
    GrpoLoss,
    MurphyTrainer,
    Outcome,
)
from murphy.train.export import export_run
from murphy.train.run.estimate import dry_run
from murphy.train.run.stopping import Stopped

ROWS = [{"prompt": f"What is 2 + {n}?", "sum": str(2 + n)} for n in (3, 4)]
HELD_OUT = [{"prompt": "And 3 + 2?", "sum": "5"}, {"prompt": "And 9 + 9?", "sum": "18"}]
SCRIPTED = {"reward_funcs": [], "max_logprob_gap": 100, "max_completion_length": 200}
SUMS_FILE = '''
from murphy.train import Environment, Outcome

class Sums(Environment):
    def judge(self, trial):
        return Outcome(trial.made == trial.task.metadata["sum"])

def add(a: int, b: int) -> int:
    """Add.

    Args:
        a: One.
        b: Other.
    """
    return a + b
'''


class Sums(Environment):
    def __init__(self):
        self.trees = 0

    def judge(self, trial):
        return Outcome(trial.made == trial.task.metadata["sum"], feedback="Wrong.")

    def observe(self, trees):
        self.trees += len(trees)

    def metrics(self):
        return {"trees": self.trees}

    def state_dict(self):
        return {"trees": self.trees}


class SumsWithTools(Sums):
    def tools(self, trial):
        return [add]


class Calculator:
    def reset(self, **row):
        self.calls = 0
        return None if row.get("sum") else "Add 2 and 3."

    def add(self, a: int, b: int) -> int:
        """Add.

        Args:
            a: One.
            b: Other.
        """
        self.calls += 1
        return a + b

    def get_reward(self):
        return self.calls


def calls_or_guesses(prompt, request):
    """By its seed, it calls `add`, calls an unknown tool, or answers at once."""
    if prompt.rpartition("<|im_start|>assistant")[0].endswith("</tool_response><|im_end|>\n"):
        return "5"
    return [call("add", a=2, b=3), call("subtract", a=2), "6"][request.seed % 3]


@pytest.fixture
def trainer(tiny, tmp_path):
    """Makes a trainer with a scripted sampler, and with no scorer."""

    def make(name="run", given=None, script=calls_or_guesses, **options):
        args = config(tiny(), tmp_path / name, **SCRIPTED | options)
        sampler = ScriptedSampler(byte_tokenizer(), script)
        return MurphyTrainer(args=args, sampler=sampler, **{"train_tasks": ROWS, **(given or {})})

    return make


@pytest.fixture
def run(trainer):
    def train(*args, **options):
        made = trainer(*args, **options)
        made.train()
        return made.plan.store.folder

    return train


@pytest.fixture
def no_server(monkeypatch):
    monkeypatch.setattr("murphy.train.run.services.own_server", lambda **_: pytest.fail("started"))


def test_an_own_environment_is_a_piece_and_needs_no_sandbox(run, no_server, tmp_path):
    options = {"environment": Sums, "tools": [add], "max_steps": 3, "eval_iterations": 1}
    given = {"eval_tasks": HELD_OUT}
    whole = run("whole", given, **options)
    with pytest.raises(Stopped):
        run("run", given | {"callbacks": stop_after(1)}, **options)
    resumed = run("run", given, **options)
    torch.testing.assert_close(weights_in(resumed.path), weights_in(whole.path), rtol=0, atol=0)
    first, *steps, last = resumed.read_metrics()
    assert [one["environment/trees"] for one in steps] == [2, 4, 6]
    assert first["eval/reward_iter_1"] == first["eval/iter_1"] == last["eval/iter_1"] <= 0.5
    assert all(one["grad_norm"] > 0 for one in steps)


class ByHand(Algorithm):
    def examples(self, trees):
        nodes = [node for tree in trees for node in tree.nodes]
        yield from (Example(node.prompt_ids, list(node.completion_ids)) for node in nodes)
        yield from (Example.from_node(n, mask=[1] * len(n.completion_ids)) for n in nodes)


@pytest.mark.parametrize(
    "options",
    [{"beta": 0.1}, {"algorithm": "sdpo"}, {"distill_repairs": 1}, {"algorithm": ByHand}],
    ids=["murphy", "sdpo", "distill_repairs", "by-hand"],
)
def test_tool_results_count_nowhere(run, options, monkeypatch):
    from murphy.train.engine import update

    examples, summed_loss = [], update.summed_loss

    def noting(loss, row, *rest):
        examples.extend(row)
        return summed_loss(loss, row, *rest)

    monkeypatch.setattr(update, "summed_loss", noting)
    folder = run(environment=Sums, tools=[add], max_steps=1, **options)
    decode = byte_tokenizer().decode
    with_results = [one for one in examples if "<tool_response>" in decode(one.completion_ids)]
    assert with_results
    for one in with_results:
        trained = [token for token, on in zip(one.completion_ids, one.mask, strict=True) if on]
        assert decode(trained).endswith("</tool_call><|im_end|>5<|im_end|>")
        assert '"name": "add"' in decode(one.teacher_prompt_ids or one.prompt_ids)

    nodes = [node for tree in trees_in(folder) for node in tree.nodes]
    lengths = [sum(node.mask or [1] * len(node.completion_ids)) for node in nodes]
    calls, errors = (sum(getattr(n, f"tool_{kind}") for n in nodes) for kind in ("calls", "errors"))
    (metrics,) = folder.read_metrics()
    assert (metrics["tokens/generated"], metrics["length/max"]) == (sum(lengths), max(lengths))
    assert (metrics["tools/calls"], metrics["tools/error_rate"]) == (
        calls / len(nodes),
        errors / calls,
    )
    assert 0 < errors < calls


def test_a_loss_is_given_only_the_sampled_tokens(run):
    seen = []

    class Watching(GrpoLoss):
        def has_signal(self, example):
            return True

        def token_losses(self, tokens):
            seen.append(tokens)
            return super().token_losses(tokens)

    (metrics,) = run(environment=SumsWithTools, loss=Watching, max_steps=1).read_metrics()
    old, entropy = (
        torch.cat([getattr(t, name) for t in seen]) for name in ("old_logprobs", "entropy")
    )
    assert len(old) == metrics["tokens/generated"] == metrics["tokens/trained"]
    assert metrics["entropy"] == pytest.approx(entropy.mean().item())
    # The scripted sampler gives each of its tokens the log-prob -1.
    assert metrics["sampler/logprob_gap"] == pytest.approx((old + 1).abs().mean().item())


def test_tools_beside_tests(run, scorer, tmp_path):
    def script(prompt, request):
        has_result = "<tool_response>" in prompt.partition("<|im_start|>assistant")[2]
        return fenced(RIGHT) if has_result else [call("echo", text="a"), "No."][request.seed % 2]

    given = {"train_tasks": write_rows(tmp_path / "add.jsonl", [row()]), "scorer": scorer}
    folder = run(given=given | {"tools": [echo]}, script=script, max_steps=1)
    answers = [node for tree in trees_in(folder) for node in tree.first_answers()]
    assert {(node.tool_calls, node.reward) for node in answers} == {(0, 0), (1, 1)}


def test_rows_with_a_final_answer_need_no_option(run, no_server, tmp_path):
    rows = write_rows(tmp_path / "maths.jsonl", [{"problem": "What is 1/2 + 0?", "answer": "0.5"}])
    replies = [r"\boxed{\frac{1}{2}}", r"\boxed{2}"]
    folder = run(given={"train_tasks": rows}, script=lambda _, one: replies[one.seed % 2])
    nodes = [node for tree in trees_in(folder) for node in tree.nodes]
    assert {(node.response, node.reward) for node in nodes} == {(replies[0], 1), (replies[1], 0)}
    card = (export_run(folder.path, tmp_path / "export") / "README.md").read_text()
    assert ("in the environment `Answer`" in card, "boxed" in card) == (True, True)


def test_a_retry_that_edits_is_trained_as_it_was_written(run, scorer, tmp_path):
    edit = "<<<<<<< SEARCH\n    return a * b\n=======\n    return a + b\n>>>>>>> REPLACE"

    def script(prompt, request):
        return edit if "a * b" in prompt and request.seed % 2 else fenced(WRONG)

    given = {"train_tasks": [row()], "scorer": scorer}
    folder = run(given=given, script=script, environment="edit", max_completion_length=90)
    repairs = [node for tree in trees_in(folder) for node in tree.nodes if node.solved]
    assert {(node.turn, node.response, node.reward) for node in repairs} == {(2, edit, 1)}


def test_an_export_with_results_keeps_an_environments_arguments_private(run, tmp_path):
    class WithKey(Sums):
        def __init__(self, key):
            super().__init__()
            self.key = key

    given = {"eval_tasks": HELD_OUT, "tools": [add]}
    folder = run(given=given, environment=WithKey("sesame"), max_steps=1)
    export = export_run(folder.path, tmp_path / "export")
    assert not any("sesame" in (export / name).read_text() for name in ("README.md", "murphy.json"))
    assert export_run(folder.path, export) == export  # it is known to be the same


def is_five(completions, sum, trainer_state, log_metric, **_):
    log_metric("on_main_thread", threading.current_thread() is threading.main_thread())
    log_metric("steps_before", trainer_state.global_step)
    return [float(text == "5") for text in completions]


def five_or_six(prompt, request):
    return "56"[request.seed % 2]


@pytest.mark.parametrize(
    "call_form",
    [
        lambda model, args, data, **rest: MurphyTrainer(model, is_five, args, data, **rest),
        lambda model, args, data, **rest: MurphyTrainer(
            model, [is_five], args=args, train_dataset=data.to_iterable_dataset(), **rest
        ),
        lambda model, args, data, **rest: MurphyTrainer(
            model, args, reward_funcs=is_five, train_dataset=data, rollout_func=None, **rest
        ),
        lambda model, args, data, **rest: MurphyTrainer(
            args, reward_funcs=is_five, train_dataset=data, **rest
        ),
    ],
    ids=["all-by-place", "streamed", "args-second", "args-first"],
)
def test_a_data_set_with_reward_functions_has_trls_meaning(call_form, tiny, tmp_path, no_server):
    rows = [one | {"test": "assert False"} for one in ROWS]  # no column but `prompt` is read
    sampler = ScriptedSampler(byte_tokenizer(), five_or_six)
    args = config(tiny(), tmp_path, **SCRIPTED)
    held_out = Dataset.from_list(HELD_OUT)
    call_form(tiny(), args, Dataset.from_list(rows), eval_dataset=held_out, sampler=sampler).train()
    folder = RunFolder(tmp_path)
    nodes = [node for tree in trees_in(folder) for node in tree.nodes]
    assert {(n.response, n.reward, n.solved) for n in nodes} == {("5", 1, True), ("6", 0, False)}
    assert [one.get("steps_before") for one in folder.read_metrics()] == [None, 0, 1, None]
    stored = folder.read_manifest()["config"]
    assert (stored["environment"], stored["train_tasks"]) == ("reward_funcs", None)


def test_sampling_ahead_with_tools_and_a_batch_function(run):
    def on_main_thread(completions, **_):
        return [float(threading.current_thread() is threading.main_thread())] * len(completions)

    ahead = {"vllm_server_base_url": "http://127.0.0.1:1", "max_staleness": 1, "max_steps": 3}
    given = {"environment_factory": Calculator, "reward_funcs": on_main_thread}
    rows = run(given=given, **ahead).read_metrics()
    assert [one["sampler/staleness"] for one in rows] == [0, 1, 1]
    assert all(one["rewards/on_main_thread"] == 1 and one["tools/calls"] > 0 for one in rows)


def test_a_factory_may_own_its_data(run):
    given = {"environment_factory": Calculator, "train_tasks": None}
    with pytest.raises(InputError, match="needs max_steps"):
        run(given=given, train_tasks=None, max_steps=-1)
    nodes = [node for tree in trees_in(run(given=given, train_tasks=None)) for node in tree.nodes]
    assert {node.reward for node in nodes} == {0, 1}


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"rollout_func": print}, {}, "takes no rollout_func; write an `environment`"),
        ({"quantization_config": 4}, {}, "set load_in_4bit"),
        ({"environment": Sums}, {}, "an option of MurphyConfig"),
        ({"train_dataset": ROWS}, {}, "both train_tasks and train_dataset"),
        ({"tools": [lambda: 1]}, {"environment": Sums}, "must be a function or method with a name"),
        ({"environment_factory": Calculator}, {"environment": Sums}, "keep one"),
        ({}, {"environment": "reward_funcs"}, "nothing gives a reward"),
        ({}, {"environment": Sums, "algorithm": "references"}, "Sums is not judged by tests"),
        ({}, {"environment": SumsWithTools, "algorithm": "sdpo"}, "its own `start` or `tools`"),
        ({"train_tasks": "starter"}, {"environment": "edit", "distill_repairs": 1}, "may build on"),
        ({"environment_factory": Calculator}, {"distill_repairs": 1}, "in the environment Calcul"),
    ],
)
def test_what_cannot_work_is_refused_before_weights_load(
    trainer, monkeypatch, given, options, message
):
    monkeypatch.setattr("murphy.train.trainer.Models", None)
    with pytest.raises(InputError, match=message):
        trainer(given=given, **options)


def test_tasks_that_an_environment_objects_to_are_left_out(run):
    class Choosy(Sums):
        def objection(self, task):
            return "it is too hard" if "4" in task.prompt else ""

    folder = run(environment=Choosy, max_steps=1)
    assert list(folder.read_manifest()["left_out"].values()) == ["it is too hard"]
    assert {tree.prompt for tree in trees_in(folder)} == {ROWS[0]["prompt"]}


def test_a_run_in_which_no_attempt_fits_ends_with_the_cause(run):
    class Wordy(Sums):
        def start(self, trial):
            return "Listen. " * 200

    with pytest.raises(InputError, match=r"no attempt so far could be made: .* leaves less than"):
        run(environment=Wordy)


def test_files_may_move_but_not_change_and_an_export_names_them(run, tmp_path, monkeypatch):
    def extend(steps, source=SUMS_FILE, name="sums.py", **changes):
        (tmp_path / name).write_text(source)
        options = {"environment": f"{name}:Sums", "tools": [f"{name}:add"]} | changes
        return run(max_steps=steps, **options)

    monkeypatch.chdir(tmp_path)
    extend(1)
    refused = {
        "the code of environment has changed": {"source": SUMS_FILE.replace("==", "!=")},
        "the code of tools has changed": {"source": SUMS_FILE.replace("a + b", "a - b")},
        r"tools was \['add'\], is \[\]": {"tools": []},
        "max_tool_calls was 16, is 2": {"max_tool_calls": 2},
        "environment was Sums, is SumsWithTools": {"environment": SumsWithTools},
    }
    for message, changes in refused.items():
        with pytest.raises(InputError, match=message):
            extend(2, **changes)
    folder = extend(2, name="moved.py")
    assert folder.read_manifest()["config"]["tools"] == [f"{tmp_path}/moved.py:add"]

    export = export_run(folder.path, tmp_path / "export")
    card, record = (export / "README.md").read_text(), (export / "murphy.json").read_text()
    options = json.loads(record)["options"]
    assert (options["environment"], options["tools"]) == ("moved.py:Sums", ["moved.py:add"])
    assert "in the environment `Sums`, with the tools `add`" in card
    assert not any(text in card for text in ("passes its tests", "murphy solve", str(tmp_path)))
    assert str(tmp_path) not in record


def test_a_dry_run_names_the_environment_and_counts_the_tools_in_a_prompt(tiny, tmp_path):
    tasks = str(write_rows(tmp_path / "rows.jsonl", ROWS))
    options = {"train_tasks": tasks, "environment": Sums, "dry_run": True}
    plain, with_tools = (
        yaml.safe_load(dry_run(config(tiny(), tmp_path / "run", tools=tools, **options)))
        for tools in ([], [add])
    )
    assert (plain["rollouts"]["environment"], plain["rollouts"]["sandbox"]) == (
        "Sums",
        "not needed",
    )
    longest = [int(one["context"]["first prompt"].split()[-1]) for one in (plain, with_tools)]
    assert longest[1] > longest[0] + 100
