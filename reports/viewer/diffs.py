"""What a retry changed."""

import difflib

from ...evaluation.records import Attempt
from ...rollout.tree import Node


def diff_from(before: Node | Attempt | None, after: Node | Attempt) -> list[str] | None:
    """The lines of a unified diff of what the two made, less its header.

    None if there was nothing before, or if it is a final answer of one line and not code.
    """
    if before is None or not (after.total or "\n" in after.code):
        return None
    old, new = before.code.splitlines(), after.code.splitlines()
    return list(difflib.unified_diff(old, new, lineterm="", n=5))[2:]
