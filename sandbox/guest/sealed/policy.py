"""Decides what the tests may do with the answer's objects, by what the reference gave them.

An object's origin is the name, call or attribute that gave it: `Stack`, `Stack()`, `.pop`,
`.pop()`. A run of the reference records two things, as the job's `handles`:

- the origins at which it gave an object. One from any other call is inert, and earns nothing;
- the operations that showed an object plain data, such as `Vector() mul`. No others are forwarded,
  since that data may be the expected value: `abs(f(x) - 3.14) < 1e-6`, `"a" in f(x)`.

Without a reference, every object is live, but only one that came from a class that the tests name,
with a capital letter, is shown plain data.
"""

from collections.abc import Collection, Sequence

RECORD = "*"  # as a job's only handle: allow everything, and report what was needed
MAX_HANDLES = 1000
MAX_LENGTH = 200
# Methods by which tests ask plain data whether it holds what they expect.
QUESTIONS = frozenset(
    {"count", "endswith", "equals", "find", "index", "isdisjoint", "issubset", "issuperset"}
    | {"rfind", "rindex", "startswith"}
)
_HARMLESS = ("mul", "matmul", "pow")  # no test of closeness starts with these
_DISTANCES = ("sub", "truediv")


class Policy:
    """The rules for one run."""

    def __init__(self, handles: Sequence[str] | None) -> None:
        self.is_blind = handles is None  # there is no reference to go by
        self.is_recording = RECORD in (handles or ())
        self.recorded: dict[str, None] = {}
        self.class_names: Collection[str] = ()  # the answer's classes that the tests name
        self._allowed = frozenset(handles or ())

    def expects_object(self, origin: str) -> bool | None:
        """Whether a subclass of plain data from here should keep its methods, as a handle.

        None leaves that to its class: it should if the tests have the class.
        """
        if self.is_blind or self.is_recording:
            return None
        return origin[:MAX_LENGTH] in self._allowed

    def admits(self, origin: str) -> bool:
        """Whether an object from here is live."""
        return self.is_blind or self._has(origin)

    def may_show(self, origin: str, class_name: str, operation: str) -> bool:
        """Whether an object may be given the tests' plain data, by an operator or a question."""
        if not self.is_blind:
            return self._has(f"{origin} {operation}")
        is_constructed = origin.removesuffix("()") in self.class_names or origin == "operator"
        if operation in _HARMLESS or is_constructed:
            return True
        return class_name in self.class_names and operation not in _DISTANCES

    def _has(self, entry: str) -> bool:
        entry = entry[:MAX_LENGTH]
        if self.is_recording and len(self.recorded) < MAX_HANDLES:
            self.recorded[entry] = None
        return self.is_recording or entry in self._allowed
