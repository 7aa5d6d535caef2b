"""What a retry changed."""

import difflib


def code_diff(before: str | None, after: str) -> list[str] | None:
    """The lines of a unified diff, less its header; None if there was nothing before."""
    if before is None:
        return None
    return list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=5))[2:]
