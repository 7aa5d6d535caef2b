from tiny_models import tool_tokenizer
from tool_calls import attempt, call, scripted

from murphy.reports.diagnosis import marks_of
from murphy.reports.transcript import transcript
from murphy.rollout.tree import Node, Tree


def test_an_attempt_that_errs_and_runs_out_of_calls():
    turns = [call("add", a=10**30, b=1), "<tool_call>{</tool_call>", call("absent")]
    reply = attempt(scripted(tool_tokenizer(), turns, max_tool_calls=3))
    passages = transcript(reply.messages)
    assert [passage["title"] for passage in passages] == [
        "Call of add",
        "Result of add",
        "The model says",
        "A call that could not be read",
        "Call of absent",
        "Error from absent",
        "Call of absent",
    ]
    assert passages[0]["text"] == f"a: {10**30}\nb: 1"
    node = Node("0", messages=reply.messages, tool_errors=reply.tool_errors)
    assert marks_of(Tree("t", 1, [node])) == {"0": {"tool_error", "out_of_calls"}}
