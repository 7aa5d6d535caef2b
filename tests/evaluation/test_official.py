"""The official protocols, against what the benchmarks' own packages send to vLLM."""

import asyncio
import gzip
import importlib
import json
import sys
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import helpers
import pytest
from helpers import ScriptedSampler, refiner, write_rows
from livecodebench_requests import digest
from tiny_models import byte_tokenizer

from murphy.common.errors import InputError
from murphy.evaluation.official import benchmark_of
from murphy.evaluation.origin import Origin
from murphy.evaluation.records import Manifest
from murphy.evaluation.task_sets import set_folders
from murphy.models.chat_format import ChatFormat
from murphy.models.loading import ModelFiles
from murphy.rollout.endpoint_model import EndpointModel
from murphy.rollout.sampled_model import SampledModel
from murphy.rollout.samplers.endpoint import Endpoint
from murphy.scripts.eval import parser
from murphy.scripts.eval_setup import Setup
from murphy.scripts.main import main
from murphy.tasks import load_tasks

TOKENIZER = byte_tokenizer()
# As in some real templates, an assistant's message does not begin as its generation prompt does.
TOKENIZER.chat_template = (
    "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
)
CONTEST = "formats/livecodebench_lite_assembled.jsonl.gz"


@pytest.fixture
def their_requests(missing, tmp_path, monkeypatch):
    """Runs a package's `run_codegen` on some rows, with a stand-in for vLLM that keeps requests."""
    if not (find_spec("bigcodebench") and find_spec("evalplus")):
        missing("their packages: pip install --no-deps bigcodebench==0.2.5 evalplus==0.3.1")
    TOKENIZER.save_pretrained(tmp_path / "model")

    def run(module, rows, **options):
        package, prompts, settings = module.partition(".")[0], [], set()

        def generate(batch, sampling, **_):
            prompts.extend(batch)
            decoding = (sampling[name] for name in ("max_tokens", "temperature", "top_p"))
            settings.add((*decoding, frozenset(sampling["stop"])))
            return [SimpleNamespace(outputs=[SimpleNamespace(text="")]) for _ in batch]

        vllm, data = MagicMock(SamplingParams=dict), MagicMock()
        vllm.LLM().generate = generate
        for getter in (data.get_bigcodebench, data.get_human_eval_plus, data.get_mbpp_plus):
            getter.return_value = {row["task_id"]: row for row in rows}
        stand_ins = {"vllm": vllm, "vllm.lora.request": vllm, f"{package}.data": data}
        stand_ins[f"{package}.sanitize"] = SimpleNamespace(sanitize=lambda *_, **__: "")
        for name, stand_in in stand_ins.items():
            monkeypatch.setitem(sys.modules, name, stand_in)
        monkeypatch.chdir(tmp_path)
        importlib.import_module(module).run_codegen("model", greedy=True, **options)
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            if name not in stand_ins:
                del sys.modules[name]
        (only,) = settings
        return prompts, only

    return run


def rows_of(path):
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]


def official(path, *flags, trained=None):
    words = ["m", "--tasks", str(path), "--out", "o", "--protocol", "official", *flags]
    setup = Setup(parser().parse_args(words), Origin("m", trained or {}))
    return setup.task_set(str(path), load_tasks(path, setup.prompt_style))


def model_for(task_set, script):
    sampler = ScriptedSampler(TOKENIZER, script)
    chat_format = ChatFormat(TOKENIZER, [TOKENIZER.eos_token_id], 1 << 15)
    return SampledModel(sampler, chat_format, task_set.settings.sampling), sampler


def our_requests(task_set):
    model, sampler = model_for(task_set, lambda *_: "")

    async def ask():
        for task in task_set.tasks:
            await model.solution(task_set.prompts.conversations(task), 0)

    asyncio.run(ask())
    last = sampler.requests[-1]
    stops = frozenset(task_set.settings.stop)
    return sampler.prompts, (last.max_tokens, last.temperature, last.top_p, stops)


@pytest.mark.parametrize("style", ["instruct", "complete"])
def test_bigcodebench_is_asked_as_its_package_asks(their_requests, shared_data, tmp_path, style):
    rows = rows_of(shared_data / "bigcodebench/BigCodeBench-v0.1.4.jsonl.gz")[::8]
    ours = our_requests(official(write_rows(tmp_path / "t.jsonl", rows), "--prompt-style", style))
    assert ours == their_requests("bigcodebench.generate", rows, split=style, subset="full")


@pytest.mark.parametrize(
    ("name", "dataset"), [("HumanEvalPlus", "humaneval"), ("MbppPlus", "mbpp")]
)
def test_evalplus_is_asked_as_its_package_asks(
    their_requests, shared_data, tmp_path, name, dataset
):
    rows = rows_of(shared_data / f"formats/{name}.jsonl.gz")
    rows = [row | {"plus_input": []} for row in rows]
    theirs = their_requests("evalplus.codegen", rows, dataset=dataset)
    assert our_requests(official(write_rows(tmp_path / "t.jsonl", rows))) == theirs


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HumanEvalPlus", "MbppPlus"])
def test_the_hubs_columns_give_the_prompts_of_the_release(shared_data, name):
    task_set = official(shared_data / f"formats/{name}-OriginFmt.jsonl.gz")
    rows = rows_of(shared_data / f"formats/{name}.jsonl.gz")
    released = {row["task_id"].removeprefix("Mbpp/"): row["prompt"].strip() for row in rows}
    for task in task_set.tasks:
        (message,) = task_set.prompts.opening(task)
        assert message["content"].partition(":\n")[2] == f"```\n{released[task.task_id]}\n```\n"


def test_livecodebench_is_asked_as_its_code_asks(shared_data):
    """The expected values are what livecodebench_requests.py prints at its commit 28fef95."""
    task_set = official(shared_data / CONTEST)
    conversations = [task_set.prompts.opening(task) for task in task_set.tasks]
    assert digest(conversations) == "b517534c397930f8cdd0398106ea7ca5"
    assert our_requests(task_set)[1] == (2000, 0.2, 0.95, {"###"})


def test_an_answer_ends_at_a_stop_and_gets_nothing_from_the_prompt(scorer, shared_data, tmp_path):
    row = rows_of(shared_data / "formats/HumanEvalPlus.jsonl.gz")[0] | {"plus_input": []}
    task_set = official(write_rows(tmp_path / "t.jsonl", [row]))
    whole = (row["prompt"] + row["canonical_solution"]).strip()
    without_import = whole.replace("from typing import List", "")
    replies = iter([f"{without_import}\n```\nNow I explain.", f"{whole}\nprint(1 / 0)\n```\n"])
    model, sampler = model_for(task_set, lambda *_: next(replies))
    loop = refiner(model, scorer, task_set.settings, templates=task_set.prompts.templates)
    first, second = asyncio.run(loop.episode(task_set.tasks[0], 0)).attempts
    prefill = task_set.settings.response_prefix
    assert ("'List' is not defined" in first.feedback, second.solved) == (True, True)
    assert second.response == f"{prefill}{whole}\n```"
    assert second.completion_tokens == len(f"{whole}\nprint(".encode())
    assert sampler.prompts[1].startswith(f"{sampler.prompts[0]}{without_import}\n```<|im_end|>")
    assert sampler.prompts[1].endswith(f"assistant: {prefill}")


def test_a_server_is_told_of_the_prefill_and_the_stops(shared_data, tmp_path):
    rows = rows_of(shared_data / "humaneval/HumanEval.jsonl.gz")[:1]
    task_set = official(write_rows(tmp_path / "t.jsonl", rows))
    opening, prefill = (
        task_set.prompts.opening(task_set.tasks[0]),
        task_set.settings.response_prefix,
    )
    answer = {"choices": [{"message": {"content": "x = 1</s>more"}, "finish_reason": "length"}]}
    with (
        patch.object(Endpoint, "models", return_value=[{"id": "m", "owned_by": "vllm"}]),
        patch.object(Endpoint, "generate", return_value=answer) as generate,
    ):
        model = EndpointModel("http://127.0.0.1:1", None, task_set.settings.sampling)
        reply = asyncio.run(model.solution([opening], 0))
    _, body = generate.call_args.args
    assert body["messages"] == [*opening, {"role": "assistant", "content": prefill}]
    assert (body["continue_final_message"], body["max_tokens"]) == (True, 768)
    assert body["stop"] == ("\n```\n", "\nif __name__", "\ndef main(", "\nprint(")
    assert (reply.answer, reply.truncated) == (f"{prefill}x = 1\n```", False)


def test_flags_win_with_a_notice_and_a_run_does_not(shared_data, tmp_path, capsys):
    path = write_rows(
        tmp_path / "t.jsonl", rows_of(shared_data / "humaneval/HumanEval.jsonl.gz")[:1]
    )
    trained = {"max_completion_length": 96, "max_context_length": 512, "response_prefix": "So"}
    assert official(path, trained=trained).settings == official(path).settings
    assert capsys.readouterr().err == ""
    settings = official(path, "--repeats", "2", trained={"thinking": True}).settings
    assert (settings.response_prefix, settings.stop, settings.top_p) == ("", (), 0.95)
    assert "temperature is 0.6, not 0.0" in capsys.readouterr().err
    with pytest.raises(InputError, match="has no official protocol"):
        official(write_rows(tmp_path / "own.jsonl", [helpers.row()]))
    with pytest.raises(InputError, match="give each benchmark as a set of its own"):
        benchmark_of(load_tasks(path) + load_tasks("starter"), "mixed")


@pytest.mark.slow
def test_several_sets_load_the_model_once(tiny, shared_data, tmp_path, capsys):
    rows = rows_of(shared_data / CONTEST)
    levels = {row["difficulty"]: row | {"question_content": "Add."} for row in rows}
    contest = write_rows(tmp_path / "contest.jsonl", [levels["hard"], levels["easy"]])
    mbpp = tmp_path / "mbpp.jsonl"
    mbpp.write_text((shared_data / "mbpp/mbpp.jsonl").read_text().splitlines()[1])
    out, flags = tmp_path / "out", ["--max-completion-length", "4", "--iterations", "1"]

    def evaluate(*sets, out=out, protocol="official"):
        words = ["--tasks", *sets, tiny(), "--out", out, "--protocol", protocol, *flags]
        return main(["eval", *map(str, words)])

    with patch.object(ModelFiles, "load", autospec=True, side_effect=ModelFiles.load) as load:
        assert evaluate(contest, mbpp) == evaluate(contest, mbpp) == evaluate(mbpp) == 0
    assert load.call_count == 1
    assert sorted(path.name for path in out.iterdir()) == ["contest", "mbpp"]
    settings = [Manifest.load(out / name).protocol for name in ("contest", "mbpp")]
    assert [(one.temperature, one.stop[0]) for one in settings] == [(0.2, "###"), (0, "\n```\n")]
    levels = json.loads((out / "contest" / "summary.json").read_text())["by_difficulty"]
    assert [(name, part["tasks"]) for name, part in levels.items()] == [("easy", 1), ("hard", 1)]
    assert "hard (1)" in capsys.readouterr().out

    assert evaluate(mbpp, protocol="murphy") == 1
    assert evaluate(mbpp, protocol="murphy", out=tmp_path / "ours") == 0
    assert main(["compare", str(out / "mbpp"), str(tmp_path / "ours")]) == 1
    said = capsys.readouterr().err
    assert ("protocol was 'official'" in said, "differs in protocol" in said) == (True, True)


def test_each_set_gets_a_folder_of_its_own(tmp_path):
    specs = ["mbpp:test", "mbpp+", "livecodebench:v6,hard", "a/t.jsonl.gz", "b/t.csv", "c/u.jsonl"]
    names = ["mbpp-test", "mbpp+", "livecodebench-v6-hard", "a-t.jsonl.gz", "b-t.csv", "u"]
    assert list(set_folders(specs, tmp_path).values()) == [tmp_path / name for name in names]
    with pytest.raises(InputError, match="would share the folder"):
        set_folders(["mbpp", "MBPP"], tmp_path)
