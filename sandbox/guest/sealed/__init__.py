"""Sealed runs: the tests in one process, the judge, and the solution in another, the answer.

- session.py: which names the tests take from the answer
- judge.py, policy.py, offers.py: what the tests see of the answer, and it of them
- answer.py: the other side, which is not trusted
- peer.py, link.py: requests and replies, and the socket that they cross
- objects.py, handles.py, raising.py: objects and exceptions
- codec.py, kinds.py, aliases.py: plain data
"""
