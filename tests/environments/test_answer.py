"""The environment `answer`, with the real math-verify."""

import asyncio
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murphy.environments import answer_checker
from murphy.environments.answer import Answer
from murphy.environments.needs import NoSandbox
from murphy.environments.trial import Grading, Trial
from murphy.tasks import load_tasks
from murphy.tasks.final_answers import final_answers


def task_with(answer):
    return load_tasks([{"problem": "How many?", "answer": answer}])[0]


def judged(answer, reply):
    """The outcomes in full, and by what is visible."""
    environment, trial = Answer(), Trial(task_with(answer), 0, Grading(NoSandbox()), answer=reply)
    trial.made = environment.extract(trial)
    return asyncio.run(environment.judge(trial)), environment.judge_visible(trial)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("72", r"First 48, then 24. So $\boxed{72}$."),
        ("72", "#### Step 1\n48 + 24\n#### 72"),
        ("72", "The answer is **72 clips**. Anything else?"),
        ("72", "<answer>\n72\n</answer>"),
        ("72", r"<answer>So \boxed{72}</answer> Again, \boxed{ 72 }"),
        ("72", "72."),
        ("72", r"\boxed{\$72.00}"),
        ("1,000", r"\boxed{1 000}"),
        ("1\N{NO-BREAK SPACE}250", r"\boxed{1250}"),
        ("-3", "\\boxed{\N{MINUS SIGN}\N{FULLWIDTH DIGIT THREE}}"),
        ("1e3", r"\boxed{1000}"),
        ("0.5", r"Answer: $\frac{1}{2}$"),
        (r"\sqrt{8}", r"\boxed{2\sqrt{2}}"),
        (r"\{1, 2\}", r"\boxed{\{2, 1\}}"),
        (r"\log_2 8", r"\boxed{3}"),
        ("5", r"\boxed{5 \text{ cm}^2}"),
        ("Paris", r"\boxed{\text{paris}}"),
    ],
)
def test_a_right_answer_is_solved(answer, reply):
    outcome, visible = judged(answer, reply)
    assert (outcome.solved, visible) == (True, None)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("72", r"72 is too many, so \boxed{71}"),
        ("72", r"\boxed{72, 73}"),
        ("72", "The answer is 72 or 73."),
        ("72", r"\boxed{72 \text{, maybe 73}}"),
        ("72", r"\boxed{70 2}"),
        ("72", "#### 72 million"),
        ("0.0000001", r"\boxed{0.0000002}"),
        ("listen", r"\boxed{silent}"),
    ],
)
def test_a_wrong_answer_is_told_only_that(answer, reply):
    outcome, visible = judged(answer, reply)
    assert (outcome.solved, outcome.reward, visible) == (False, None, None)
    assert outcome.feedback == "Your final answer is wrong."


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (None, "never ended"),
        ("It could be 72, I think", "no final answer"),
        (r"\boxed{} \boxed{72", "no final answer"),
        (r"\boxed{71} or \boxed{72}", "several"),
        ("#### 71\n#### 72", "several"),
        ("\\boxed{72}\n#### 71", "several"),
        ("The answer is 71. The answer is 72.", "several"),
        (rf"\boxed{{{'0+' * 600}72}}", "too long"),
    ],
)
def test_a_reply_without_one_final_answer_fails_visibly(reply, cause):
    outcome, visible = judged("72", reply)
    assert (outcome, outcome.solved) == (visible, False)
    assert cause in outcome.feedback
    assert "72" not in outcome.feedback


def test_an_answer_that_cannot_be_read_is_an_objection():
    objections = [Answer().objection(task_with(one)) for one in ("7", r"\frac{1}{2}", "???", None)]
    assert objections == ["", "", "math-verify cannot read its answer, '???'", "it has no answer"]


@pytest.mark.slow
def test_a_formula_that_never_ends_is_wrong_and_the_next_is_judged():
    assert not judged("72", r"\boxed{5^{5^{5^{5^5}}}}")[0].solved
    assert judged("72", r"\boxed{72.0}")[0].solved


def test_the_checker_lets_sympy_evaluate_no_text(tmp_path):
    program = (
        "import runpy, sympy\n"
        f"runpy.run_path({answer_checker.__file__!r})['_forbid_evaluation']()\n"
        "assert sympy.sympify('2.5') == 2.5\n"
        "sympy.sympify(\"open('made', 'w')\")"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"text is not evaluated" in run.stderr
    assert not (tmp_path / "made").exists()


PIECES = st.sampled_from([r"\boxed{", "{", "}", r"\}", "####", "<answer>", "</answer>", "\n", "7"])


@given(st.lists(PIECES).map("".join), st.integers())
def test_a_box_at_the_end_is_found_after_any_text(before, number):
    assert str(number) in final_answers(f"{before}\n\\boxed{{{number}}}")
