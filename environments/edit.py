"""The environment `edit`: as `code`, but a retry may answer with edits to its parent's code."""

import re
from collections.abc import Mapping
from typing import ClassVar

from ..common.calling import inline
from ..common.messages import Messages
from ..rewards.extraction import as_solution, extract_code
from ..rewards.verdict import Verdict
from ..tasks.analysis.syntax import try_parse
from .code import Code
from .edit_blocks import EditError, apply_blocks, count_markers, read_blocks
from .trial import Trial

_NOTES = "{% if reflection %}Your notes on what went wrong:\n{{ reflection }}\n\n{% endif %}"
_HOW_TO_EDIT = (
    "Fix it. In one Python code block, give the complete solution, or edits like this:\n"
    "<<<<<<< SEARCH\nexact old lines\n=======\nnew lines\n>>>>>>> REPLACE"
)


class Edit(Code):
    """A retry answers with SEARCH/REPLACE blocks, or with a whole solution as in `Code`.

    Either all of a reply's edits apply or none does. In that case the attempt earns 0, its feedback
    says why, and its retries edit the last code that there was.

    Args:
        show_output: As for `Code`.

    Example:
        ```python
        MurphyConfig(environment=Edit(show_output=True), num_generations=[4, 4])
        ```
    """

    wording: ClassVar[Mapping[str, str]] = {
        "feedback": "Your solution is not right yet. {{ feedback }}\n\n" + _NOTES + _HOW_TO_EDIT,
        "hint": "An earlier solution was wrong. {{ feedback }}\n\n" + _NOTES + _HOW_TO_EDIT,
    }

    @inline
    def extract(self, trial: Trial) -> str:
        """The code after the reply's edits, or the solution in it. Empty if an edit fails."""
        try:
            return _code_after(trial)
        except EditError:
            return ""

    def refusal(self, trial: Trial) -> Verdict:
        """What is wrong with its edits, if it has any."""
        try:
            _code_after(trial)
        except EditError as error:
            return Verdict.refusal("no_code", f"No edit was made. {error}")
        return super().refusal(trial)

    def remind(self, failed: Trial, messages: Messages) -> str:
        """The code that a retry edits, unless the model's last turn is plainly just that code."""
        code = _latest_code(failed)
        turns = [message for message in messages if message["role"] == "assistant"]
        last_turn = (turns[-1].get("content") or "") if turns else ""
        is_in_view = f"\n{code}\n```" in last_turn and last_turn.count("```") == 2
        if not code or (is_in_view and not count_markers(last_turn)):
            return ""
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
        return f"The code to edit:\n{fence}python\n{code}\n{fence}"


def _latest_code(trial: Trial | None) -> str:
    """That of this attempt, or of the nearest one before it that made any."""
    while trial and not trial.made:
        trial = trial.parent
    return trial.made if trial else ""


def _code_after(trial: Trial) -> str:
    """The code that an attempt ends with. Raises EditError if its edits do not apply."""
    reply, names = trial.answer or "", trial.task.suite.provided
    whole, markers = extract_code(reply, names), count_markers(reply)
    markers_are_text = markers == count_markers(whole) and try_parse(whole)  # in its strings
    if not markers or markers_are_text:
        return whole
    blocks, rest = read_blocks(reply)
    code = _latest_code(trial.parent)
    if not code and any(line.strip() for block in blocks for line in block.search):
        if beside_the_edits := extract_code(rest, names):
            return beside_the_edits
        raise EditError("There is no code to edit yet. Give the complete solution.")
    if edited := as_solution(apply_blocks(code, blocks), names):
        return edited
    raise EditError("The edits would leave no code.")
