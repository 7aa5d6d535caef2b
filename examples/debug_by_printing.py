"""A retry debugs by printing: it edits prints into its code, and the next one reads them.

    murphy train --config examples/debug_by_printing.yaml

A retry that only adds prints earns no more than its parent did. It still gets credit if what it
printed leads its own retries to a fix, because a failure is worth as much as its best retry.
"""

from murphy.environments import Edit, Trial
from murphy.rewards import Verdict

ADVICE = {
    "silent": "If the cause is not plain, print some values, to sys.stderr if stdout is judged.",
    "printed": "Compare what it printed with what you expected.",
}


class DebugByPrinting(Edit):
    """`edit`, with what the code printed on the visible tests, and a word on how to use that."""

    def __init__(self) -> None:
        super().__init__(show_output=True)

    def feedback(self, trial: Trial, verdict: Verdict) -> str:
        """The usual feedback. Code that ran and failed also gets advice."""
        text = super().feedback(trial, verdict)
        if verdict.solved or not trial.made or verdict.reason == "syntax_error":
            return text
        return f"{text}\n\n{ADVICE['printed' if verdict.printed else 'silent']}"
