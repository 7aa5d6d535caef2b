"""`murphy eval` and `murphy solve` with an environment, a factory or tools."""

import contextlib
import json

import pytest
from helpers import ScriptedSampler, write_rows
from tiny_models import byte_tokenizer

from murphy.evaluation.records import Manifest, read_episodes
from murphy.models.chat_format import ChatFormat
from murphy.rollout.sampled_model import SampledModel
from murphy.scripts.main import main

OWN = '''
from murphy.environments import Environment, Outcome

def look(key: str) -> str:
    """Look a key up.

    Args:
        key: Any.
    """
    return "it is 7"

class Number(Environment):
    def judge(self, trial):
        return Outcome(trial.made == str(trial.task.metadata["number"]), feedback="No.")

class Shaped:
    def reset(self, Number, **row):
        self.number, self.said = Number, None

    def look(self, key: str) -> str:
        """Look a key up.

        Args:
            key: Any.
        """
        self.said = 7
        return "it is 7"

    def get_reward(self):
        return float(self.said == self.number)
'''
CALL = '<tool_call>\n{"name": "look", "arguments": {"key": "a"}}\n</tool_call>'


@pytest.fixture
def murphy(tiny, tmp_path, monkeypatch, capfd):
    """Runs a command with a model that calls `look` if it can, and says what it has found."""
    tokenizer = byte_tokenizer()

    def script(prompt, _):
        return "7" if "it is 7" in prompt else CALL if "Look a key up" in prompt else "1"

    def open_model(name, settings, *_):
        chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], 8192)
        sampler = ScriptedSampler(tokenizer, script)
        return contextlib.nullcontext(SampledModel(sampler, chat_format, settings.sampling))

    for module in ("scripts.eval", "evaluation.solve"):
        monkeypatch.setattr(f"murphy.{module}.open_model", open_model)
    monkeypatch.setattr("murphy.rewards.scorer.Sandbox", lambda **_: pytest.fail("not needed"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    write_rows(tmp_path / "rows.jsonl", [{"prompt": "Which number?", "Number": 7}])

    def run(command, *words):
        out = ["--out", "out"] if command == "eval" else []
        status = main([command, str(tiny()), "--tasks", "rows.jsonl", *out, *words])
        return status, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    "words",
    [
        ["--environment", "own.py:Number", "--tools", "own.py:look"],
        ["--environment-factory", "own.py:Shaped"],
        ["--environment", "own.py:Shaped"],
    ],
)
def test_rows_without_tests_are_evaluated_and_solved_with_tools(murphy, tmp_path, words):
    assert murphy("eval", *words)[0] == 0
    ((attempt,),) = (episode.attempts for episode in read_episodes(tmp_path / "out"))
    assert (attempt.solved, attempt.reward, attempt.tool_calls) == (True, 1, 1)
    assert [message["role"] for message in attempt.messages] == ["assistant", "tool", "assistant"]
    written = (byte_tokenizer().encode(text) for text in (CALL, "7"))
    assert attempt.completion_tokens == sum(len(ids) + 1 for ids in written)
    assert murphy("eval", *words)[0] == 0  # and is found to be done
    assert murphy("solve", *words)[:2] == (0, "7\n")


def test_an_unsolved_task_gives_the_last_answer(murphy):
    status, out, err = murphy("solve", "--environment", "own.py:Number")
    assert (status, out) == (1, "1\n") and "Attempt 3 of 3: No." in err


@pytest.mark.parametrize(
    ("change", "words", "named"),
    [
        (("it is 7", "it is 8"), [], "tools was"),
        (("No.", "Wrong."), [], "environment was"),
        (("", ""), ["--max-tool-calls", "2"], "max_tool_calls was"),
    ],
)
def test_an_evaluation_does_not_continue_under_other_code(murphy, tmp_path, change, words, named):
    own = ["--environment", "own.py:Number", "--tools", "own.py:look"]
    murphy("eval", *own)
    assert Manifest.load(tmp_path / "out").protocol.environment.startswith("Number ")
    (tmp_path / "own.py").write_text(OWN.replace(*change))
    status, _, err = murphy("eval", *own, *words)
    assert status == 1 and named in err


def test_maths_rows_need_no_flag(murphy, tmp_path):
    rows = [{"problem": "What is 3 - 2?", "answer": "1"}, {"problem": "And 2 + 2?", "answer": "4"}]
    write_rows(tmp_path / "rows.jsonl", rows)
    assert murphy("eval")[0] == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert [row["pass@1"] for row in summary["iterations"]] == [0.5] * 3
