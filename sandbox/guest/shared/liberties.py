"""What an answer may do although a guard forbids it, because the task's reference needs to.

A liberty is a short name, such as "replace time.sleep". The run reports each that it meets. The
host then asks the reference, and runs the answer again with the job's `liberties` set.
"""

from ..channel import Channel
from ..sealed.policy import MAX_HANDLES, MAX_LENGTH, RECORD

GIVE_LENIENT = "give a lenient value"
WATCH_TESTS = "watch the tests"
# These begin the names of the liberties that the host may grant without a reference.
USE_NAME = "use the tests' "
REDEFINE = "redefine "
LOOP_OVER_NOTHING = "loop over nothing in "


class Liberties:
    """Answers the guards, for one run."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._granted: list[str] | None = channel.job["liberties"]
        self._reported: set[str] = set()

    def has(self, name: str) -> bool:
        """Whether this liberty was granted. Asking is not reported."""
        granted = self._granted or ()
        return RECORD in granted or name[:MAX_LENGTH] in granted

    def ask(self, name: str, if_unknown: bool = False) -> bool:
        """Report a liberty, and say whether the answer has it.

        `if_unknown` is the reply while the host has not asked the reference.
        """
        is_new = name not in self._reported and len(self._reported) < MAX_HANDLES
        if is_new and self._channel.is_ours():
            self._reported.add(name)
            self._channel.send("liberty", name=name[:MAX_LENGTH])
        return if_unknown if self._granted is None else self.has(name)

    def demand(self, name: str, objection: str) -> None:
        """End the run as tampering, unless the answer has this liberty.

        No exception is raised, because the answer could catch it.
        """
        if not self.ask(name):
            message = f"Tampering: {objection}"
            self._channel.send("abort", reason="tampering", message=message, module="")
            self._channel.close()

    def refuse_replacement(self, name: str) -> None:
        """Demand the liberty to replace a library's attribute, such as `os.path.exists`."""
        self.demand(f"replace {name}", f"{name} was replaced")
