"""Finds the tests whose values a model has been shown, in its prompt or in feedback.

A test is shown once any one example that it checks is, since copying that example would help to
pass it. examples/matching.py says when a text holds an example.
"""

from collections.abc import Iterable, Mapping

from ...tasks.analysis.examples.matching import Pattern, Text
from ...tasks.analysis.examples.pairs import IOPair
from ...tasks.analysis.examples.reading import examples_of
from ...tasks.task import Task
from ..feedback import quoted_tests
from .remembering import remembered

_LONGEST_IN_FEEDBACK = 2000  # characters of an example; failures quote less


def shown_tests(task: Task, texts: Iterable[str] = ()) -> frozenset[str]:
    """The tests whose values the task's prompt, or any of `texts`, holds."""
    finder = _finder_of(task)
    return finder.in_prompt.union(*map(finder.in_feedback, texts))


def shown_examples(task: Task) -> tuple[tuple[str, IOPair], ...]:
    """The examples that the task's prompt holds, each after its test: all there is to copy."""
    return _finder_of(task).prompt_examples


def held_by_prompt(task: Task, examples: Mapping[str, IOPair]) -> list[str]:
    """Those of these tests whose example the task's prompt holds."""
    functions = {example.function for example in examples.values()}
    holds = Text(_prompt_of(task), functions).holds
    return [test for test, example in examples.items() if holds(Pattern.of(example))]


def _prompt_of(task: Task) -> str:
    return "\n\n".join([*task.earlier_replies, task.prompt])


class _Finder:
    """Looks for one task's examples in texts. It keeps no hold on the task, which may be large."""

    def __init__(self, task: Task) -> None:
        by_test = examples_of(task.suite).by_test
        self._names = tuple(by_test)
        prompt = _prompt_of(task)
        longest = max(_LONGEST_IN_FEEDBACK, 2 * len(prompt))  # a prompt may use fewer spaces
        self._examples = [
            (test, example, Pattern.of(example))
            for test, examples in by_test.items()
            for example in examples
            if sum(map(len, example.arguments)) + len(example.expected) <= longest
        ]
        self._functions = {example.function for _, example, _ in self._examples}
        self.prompt_examples = tuple(self._held_by(prompt))
        self.in_prompt = frozenset(test for test, _ in self.prompt_examples)
        if task.suite.project:  # the prompt has the function's docstring, and so its doctest
            self.in_prompt |= {f"doctest.{task.metadata.get('function')}"}.intersection(self._names)

    def in_feedback(self, text: str) -> frozenset[str]:
        """The tests whose failures the text quotes, and any other whose values it holds."""
        held = (test for test, _ in self._held_by(text))
        return frozenset((*quoted_tests(text, self._names), *held))

    def _held_by(self, text: str) -> list[tuple[str, IOPair]]:
        holds = Text(text, self._functions).holds
        return [(test, example) for test, example, pattern in self._examples if holds(pattern)]


_finder_of = remembered(_Finder)
