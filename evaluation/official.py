"""The benchmarks' own ways of asking: prompt, prefill, stop rule, length and sampling.

Each follows its benchmark's vLLM runner for chat models: bigcodebench 0.2.5 and evalplus 0.3.1
(Apache-2.0), and LiveCodeBench 28fef95 (MIT) in its generic style. The prompts' words are theirs.
Retries, the extraction of code and the sandbox stay ours.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..common.errors import InputError
from ..common.messages import Messages
from ..rollout.prompts import Templates
from ..tasks.formats import bigcodebench, evalplus, evalplus_inlined, livecodebench, mbpp
from ..tasks.task import Task
from .records import EvalSettings

# What the protocol decides, so that a trained model does not pass it on.
NOT_INHERITED = ("max_completion_length", "max_context_length", "response_prefix")
_SAMPLED_TOP_P = 0.95  # in all three, unless decoding is greedy
_PLUS_FORMATS = (evalplus.FORMAT.name, evalplus_inlined.FORMAT.name)

_INSTRUCTION = (
    "Please provide a self-contained Python script that solves the following problem in a "
    "markdown code block:"
)
_PREFILL = (
    "Below is a Python script with a self-contained function that solves the problem and passes "
    "corresponding tests:\n```python\n"
)
_STOP = ("\nif __name__", "\ndef main(", "\nprint(", "<|endoftext|>", "<|endofmask|>", "</s>")

_CONTEST_SYSTEM = (
    "You are an expert Python programmer. You will be given a question (problem specification) and "
    "will generate a correct Python program that matches the specification and passes all tests."
)
_WITH_STARTER = (
    "You will use the following starter code to write the solution to the problem and enclose your "
    "code within delimiters."
)
_WITHOUT_STARTER = (
    "Read the inputs from stdin solve the problem and write the answer to stdout (do not directly "
    "test on the sample inputs). Enclose your code within delimiters as follows. Ensure that when "
    "the python program runs, it reads the inputs, runs the algorithm and writes output to STDOUT."
)


@dataclass(frozen=True)
class Benchmark:
    """How one benchmark asks for a first answer."""

    name: str
    ask: Callable[[Task, str], Messages]  # of the task and the prompt style
    max_completion_length: int
    stop: tuple[str, ...]  # the commonest first, since vLLM is told of that one
    prefill: str = ""
    temperature: float = 0.0

    def defaults(self, thinking: bool = False) -> dict[str, Any]:
        """As fields of `EvalSettings`. A prefill would skip thinking, and a stop could end it."""
        return {
            "max_completion_length": self.max_completion_length,
            "response_prefix": "" if thinking else self.prefill,
            "stop": () if thinking else self.stop,
        } | ({"temperature": self.temperature} if self.temperature else {})

    def departures(self, settings: EvalSettings) -> list[str]:
        """Each way in which these settings are not the benchmark's own."""
        own = self.defaults() | {"temperature": self.temperature}
        own["top_p"] = top_p_at(settings.temperature)
        return [
            f"{name} is {getattr(settings, name)!r}, not {value!r}"
            for name, value in own.items()
            if getattr(settings, name) != value
        ]

    def templates(self, others: Templates, prompt_style: str) -> Templates:
        """Templates that open in the benchmark's words, and word retries as `others` do."""
        ask = self.ask

        class OfficialTemplates(Templates):
            def opening(self, task: Task, messages: Messages | None = None) -> Messages:
                return ask(task, prompt_style)

        return OfficialTemplates(**vars(others))


def _fenced(problem: str) -> Messages:
    return [{"role": "user", "content": f"{_INSTRUCTION}\n```\n{problem.strip()}\n```\n"}]


def _ask_bigcodebench(task: Task, prompt_style: str) -> Messages:
    if prompt_style == "complete":
        return _fenced(task.stub)
    return [{"role": "user", "content": f"{_INSTRUCTION}\n{task.prompt.strip()}\n"}]


def _ask_evalplus(task: Task, prompt_style: str) -> Messages:
    return _fenced(task.statement or task.stub)


def _ask_livecodebench(task: Task, prompt_style: str) -> Messages:
    starter = task.metadata.get("starter_code")
    question = (
        f"### Question:\n{task.statement}\n\n"
        f"### Format: {_WITH_STARTER if starter else _WITHOUT_STARTER}\n"
        f"```python\n{starter or '# YOUR CODE HERE'}\n```\n\n"
        "### Answer: (use the provided format with backticks)\n\n"
    )
    return [{"role": "system", "content": _CONTEST_SYSTEM}, {"role": "user", "content": question}]


BIGCODEBENCH = Benchmark("BigCodeBench", _ask_bigcodebench, 1280, _STOP, _PREFILL)
EVALPLUS = Benchmark("EvalPlus", _ask_evalplus, 768, ("\n```\n", *_STOP), _PREFILL)
LIVECODEBENCH = Benchmark("LiveCodeBench", _ask_livecodebench, 2000, ("###",), temperature=0.2)


def top_p_at(temperature: float) -> float:
    """The benchmarks' top-p, which depends only on whether they sample."""
    return _SAMPLED_TOP_P if temperature else 1.0


def benchmark_of(tasks: Sequence[Task], spec: str) -> Benchmark:
    """The benchmark whose columns these tasks were read from. `spec` names them in an error."""
    first = _benchmark(tasks[0])
    if first is None:
        raise InputError(
            f"{spec} has no official protocol. BigCodeBench, HumanEval(+), MBPP(+) and "
            "LiveCodeBench have one, in the columns that their authors publish"
        )
    if other := next((task for task in tasks if _benchmark(task) is not first), None):
        raise InputError(
            f"{spec} begins with {first.name}'s tasks, but {other.task_id} is not one; "
            "give each benchmark as a set of its own"
        )
    return first


def _benchmark(task: Task) -> Benchmark | None:
    if task.format_name == bigcodebench.format_for("instruct").name:
        return BIGCODEBENCH
    if task.format_name == livecodebench.FORMAT.name:
        return LIVECODEBENCH
    is_humaneval = task.task_id.startswith("HumanEval/")  # its columns are also our own
    if is_humaneval or task.format_name in (*_PLUS_FORMATS, mbpp.FORMAT.name):
        return EVALPLUS if task.statement or task.stub else None
    return None


def as_judged_officially(task: Task) -> Task:
    """EvalPlus runs an answer on its own, without the imports and helpers of the prompt."""
    return replace(task, preamble="") if task.format_name in _PLUS_FORMATS else task
