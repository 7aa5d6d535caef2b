"""The guards of a shared run, in which the answer and its tests have one process.

Each file stops one kind of forged pass:

- `names.py`: the answer has a module of its own, so it defines nothing for the tests.
- `privacy.py`: it cannot see the tests' frames, variables, classes or source.
- `identity.py`: what the tests rely on stays the same object.
- `canaries.py`: a check that must fail still does.
- `assertions.py`: a test passes only if its assertions were reached.
- `../wildcards.py`: a value does not say yes to what it does not hold.

`rewriting.py` makes the tests call `hooks.py`, which applies them. `liberties.py` has the
exception to them all: an answer may do what the task's reference needs to.
"""
