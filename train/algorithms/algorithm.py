"""The protocol of an algorithm: it turns a step's scored trees into examples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...common.pieces import Piece
from ...models.chat_format import ChatFormat
from ...rollout.conversation import Prompts
from ...rollout.prompts import Turn
from ...rollout.toolbox import tool_schemas
from ...rollout.tree import Tree
from ...tasks.task import Task
from .example import Example


@dataclass(frozen=True)
class Prompter:
    """Makes token ids as the run does, for algorithms that train under other prompts."""

    chat_format: ChatFormat
    prompts: Prompts
    max_completion_length: int

    @cached_property
    def prompt_format(self) -> ChatFormat:
        """The format that tells the model of the run's `tools`."""
        return self.chat_format.with_tools(tool_schemas(self.prompts.tools))

    def prompt_ids(self, task: Task, turns: Sequence[Turn] = ()) -> list[int] | None:
        """The task followed by these turns, trimmed to leave room for an answer; else None."""
        conversations = self.prompts.conversations(task, turns)
        return self.prompt_format.fit(conversations, self.max_completion_length)

    def retry_prompt_ids(self, task: Task, history: Sequence[Turn]) -> list[int] | None:
        """What a retry would be asked after these failed attempts, through the run's view."""
        return self.prompt_ids(task, self.prompts.shown(task, history))

    def teacher_prompt_ids(self, task: Task, feedback: str, solution: str) -> list[int] | None:
        """The task, followed by the template `teacher`."""
        conversations = self.prompts.for_teacher(task, feedback, solution)
        return self.prompt_format.fit(conversations, self.max_completion_length)

    def completion_ids(self, code: str) -> list[int] | None:
        """A reply that gives this code; None if it is longer than an answer may be."""
        ids = self.chat_format.completion_for(code)
        return ids if len(ids) <= self.max_completion_length else None


class Algorithm(Piece):
    """Decides what is trained, and towards what. Subclass it and write `examples`.

    Example:
        ```python
        class ImitateSolutions(Algorithm):
            def examples(self, trees):
                solutions = (node for tree in trees for node in tree.nodes if node.is_solution)
                return [Example.from_node(node, advantage=1.0) for node in solutions]
        ```
    """

    needs_reference = False  # whether a loss of its own examples reads the reference's log-probs
    reads_feedback = False  # whether it shows the model the feedback of answers without retries
    uses_run_loss = True  # False if each of its examples brings its own
    prompter: Prompter  # set by the run, before the first step

    def examples(self, trees: Sequence[Tree]) -> Iterable[Example]:
        """The step's examples, from its accepted trees. Every rank must give the same ones.

        Set `credit`, `advantage` and `pruned` on the nodes, for the viewer and the metrics. Keep
        examples whose advantage is 0: they count in the denominator, and are not computed.
        """
        raise NotImplementedError("write `examples`")
