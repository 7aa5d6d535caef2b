"""The protocol of an algorithm: it turns a step's scored trees into examples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...common.pieces import Piece
from ...rollout.chat_format import ChatFormat
from ...rollout.prompts import Templates, Turn
from ...rollout.tree import Tree
from ...tasks.task import Task
from .example import Example


@dataclass(frozen=True)
class Prompter:
    """Makes token ids as the run does, for algorithms that train under other prompts."""

    chat_format: ChatFormat
    templates: Templates
    max_completion_length: int

    def prompt_ids(self, task: Task, turns: Sequence[Turn] = ()) -> list[int] | None:
        """The task followed by these turns, trimmed to leave room for an answer; else None."""
        conversations = self.templates.conversations(task, turns)
        return self.chat_format.fit(conversations, self.max_completion_length)


class Algorithm(Piece):
    """Decides what is trained, and towards what. Subclass it and write `examples`."""

    needs_reference = False  # whether a loss of its own examples reads the reference's log-probs
    prompter: Prompter  # set by the run, before the first step

    def examples(self, trees: Sequence[Tree]) -> Iterable[Example]:
        """The step's examples, from its accepted trees. Every rank must give the same ones.

        Set `credit`, `advantage` and `pruned` on the nodes, for the viewer and the metrics. Keep
        examples whose advantage is 0: they count in the denominator, and are not computed.
        """
        raise NotImplementedError("write `examples`")
