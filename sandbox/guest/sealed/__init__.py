"""Sealed runs: the tests in one process, the judge, and the solution in another, the answer.

judge.py  policy.py  offers.py    what the tests see of the answer, and the answer of them
answer.py                         the other side, which is not trusted
peer.py  handles.py  raising.py   calls, objects and exceptions, the same on both sides
codec.py  kinds.py  aliases.py    plain data as bytes
link.py                           the socket between the two
"""
