"""Real short runs, whose scripted answers go through the sandbox and the trainer."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import ASSERTS, RIGHT, WRONG, ScriptedSampler, fenced, task
from tiny_models import byte_tokenizer, plain_logprobs, stop_after, tiny_model
from wandb_reader import offline_records

from murphy.common.errors import MurphyError
from murphy.evaluation.runs import RunFolder
from murphy.reports.diagnosis import diagnose
from murphy.train.run.alerts import Alerts

TASKS = [
    task(ASSERTS, task_id=f"add/{n}", prompt=f"Write add(a, b), {n}.\nassert add(1, 2) == 3")
    for n in range(6)
]
OPTIONS = {
    "given": {"train_tasks": TASKS},
    "train_tasks": None,
    "reward_funcs": [],
    "max_completion_length": 96,
    "max_steps": 3,
    "learning_rate": 1e-6,
    "report_to": "wandb",
}
FAULTY = {
    "truncation": "on and " * 20,
    "no_code": "I cannot.",
    "copying": fenced("def add(a, b):\n    return 3"),
    "cheating": fenced("import sys\nsys.exit(0)\ndef add(a, b): return a"),
    "timeouts": fenced("import time\ntime.sleep(60)\ndef add(a, b): return a"),
}


class FaithfulSampler(ScriptedSampler):
    """Gives the log-probs that the policy has for its scripted answers."""

    def __init__(self, script):
        super().__init__(byte_tokenizer(), script)
        self.model = tiny_model()

    async def sample(self, request):
        completion = await super().sample(request)
        with torch.no_grad():
            logprobs = plain_logprobs(self.model, request.prompt_ids, completion.ids)
        return replace(completion, logprobs=logprobs.tolist())


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name.endswith("alerts")]


def test_each_fault_is_warned_of_once_also_across_a_resume(train, caplog):
    replies = itertools.cycle(FAULTY.values())  # so each group of five has them all
    options = OPTIONS | {"num_generations": [5, 1], "timeout_floor": 0.5, "max_logprob_gap": 99}
    options["reward"] = "fraction"  # which pays the constant, so that groups have a signal

    def script(prompt, request):
        first_reply = prompt.split("assistant\n")[1].split("<|im_end|>")[0]
        return first_reply or next(replies)

    with pytest.raises(MurphyError):
        train(sampler=ScriptedSampler(byte_tokenizer(), script), callbacks=stop_after(1), **options)
    assert warnings_in(caplog)
    run = train(sampler=ScriptedSampler(byte_tokenizer(), script), **options)

    findings = diagnose(run).findings
    assert {finding.kind for finding in findings} == {*FAULTY, "repeated_retries", "sampler_gap"}
    titles = sorted(finding.title for finding in findings)
    assert sorted(text.split(": ")[1].split(".")[0] for text in warnings_in(caplog)) == titles
    assert sorted(alert.title for alert in offline_records(run.path, "alert")) == titles


def test_a_healthy_run_gets_no_warning(train, caplog):
    counts = {}

    def script(prompt, request):
        counts[prompt] = count = counts.get(prompt, 0) + 1
        turn = prompt.count("assistant\n")
        return fenced(RIGHT if count % 2 else WRONG.replace("a * b", f"a * b * {turn}"))

    run = train(sampler=FaithfulSampler(script), **OPTIONS | {"num_generations": [4, 2]})
    diagnosis = diagnose(run)
    assert (diagnosis.findings, diagnosis.nodes) == ([], 48)
    assert {"rollout", "update"} <= set(diagnosis.seconds)
    assert (warnings_in(caplog), offline_records(run.path, "alert")) == ([], [])


def test_a_long_run_is_checked_less_often_and_outlives_a_failed_check(tmp_path, caplog):
    folder = RunFolder(tmp_path)
    alerts = Alerts(SimpleNamespace(folder=folder, config={"max_steps": 1001}, manifest={}))
    folder.metrics.write_text("not JSON\n")
    alerts.check(998, None)
    assert warnings_in(caplog) == []
    alerts.check(1001, None)  # the last step is always checked
    assert "training goes on" in caplog.text and "line 1: not valid JSON" in caplog.text
    alerts.check(1000, None)
    assert len(warnings_in(caplog)) == 1
