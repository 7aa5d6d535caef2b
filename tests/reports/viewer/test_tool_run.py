"""A real run whose attempts call tools and have no tests, in the viewer and in the report."""

import contextlib
import random

import pytest
from helpers import ScriptedSampler, write_rows
from playwright.sync_api import expect
from synthetic import HOSTILE, VIEWER_TOKEN, chromium_page, serving
from tiny_models import config, tiny_model, tool_tokenizer
from tool_calls import call

from murphy.reports.comparison import compare
from murphy.reports.diagnosis import diagnose
from murphy.reports.outputs import to_markdown
from murphy.reports.report import to_html
from murphy.reports.sources import load_results
from murphy.train import MurphyTrainer

pytestmark = pytest.mark.slow
SHOWN = HOSTILE.replace("\x1b", "\\u001b")
TITLES = ["The model says", "Call of read", "Result of read", "Call of read", "Error from read"]


class Drawer:
    def reset(self, **row):
        self.opened = False
        return f"Read the note in drawer {random.random()}."  # so siblings' prompts differ

    def read(self, name: str) -> str:
        """Read a paper.

        Args:
            name: Which one.
        """
        if name == "key":
            self.opened = True
        elif name != "note":
            raise KeyError(name)
        return HOSTILE

    def get_reward(self):
        return 1.0 if self.opened else 0.25


class Reader(ScriptedSampler):
    """Reads the note, and then a wrong paper. After the first step, it finds the key."""

    def __init__(self, tokenizer):
        super().__init__(tokenizer, self.turn)

    def turn(self, prompt, request):
        results = prompt.rpartition("Read the note")[2].count("<tool_response>")
        second = call("read", name="key" if self.version else "<b>\nmap")
        return [f"Let me look.\n{call('read', name='note')}", second, "Done."][min(results, 2)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("tools"), tool_tokenizer()
    model = tiny_model(vocab_size=len(tokenizer), max_position_embeddings=4096)
    for part in (model, tokenizer):
        part.save_pretrained(folder / "model")
    args = config(
        folder / "model",
        folder / "run",
        train_tasks=str(write_rows(folder / "train.jsonl", [{"id": "a"}])),
        eval_tasks=str(write_rows(folder / "test.jsonl", [{"id": "b"}])),
        reward_funcs=[],
        num_generations=[2],
        prompts_per_step=1,
        max_steps=1,
        max_completion_length=900,
    )
    MurphyTrainer(args=args, environment_factory=Drawer, sampler=Reader(tokenizer)).train()
    return folder / "run"


@pytest.fixture(scope="module")
def visit(run, missing):
    with serving(run) as url, chromium_page(missing) as (page, _, errors):

        @contextlib.contextmanager
        def visiting(address):
            page.goto(f"{url}/?token={VIEWER_TOKEN}#{address}")
            yield page
            assert page.locator("main script, main img, main pre b").count() == 0
            assert (page.evaluate("window.hacked"), errors) == (None, [])
            page.set_viewport_size({"width": 400, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= 400

        yield visiting


def test_a_node_shows_its_calls_as_text_and_which_tokens_have_no_loss(visit):
    with visit("trees?tree=1/0&node=0&open=prompt,completion") as page:
        node = page.locator("#node")
        expect(node.locator(".transcript b")).to_have_text([*TITLES, "The model says"])
        expect(node.locator("[data-kind=call] pre")).to_have_text(['name: "note"', "name: <b> map"])
        expect(node.locator("[data-kind=result] pre")).to_have_text(SHOWN)
        expect(node.locator("h3")).to_have_text(["2 tool calls, 1 failed", "Feedback"])
        expect(node.locator(".completion mark")).to_contain_text([SHOWN, "error"])
        expect(node).not_to_contain_text("Tests")
        first_prompt = node.locator(".prompt pre").inner_text()
        page.click("#tree .node:nth-child(2)")
        expect(node.locator(".prompt pre")).to_contain_text("Read the note in drawer")
        expect(node.locator(".prompt pre")).not_to_have_text(first_prompt)


def test_evaluations_show_calls_and_rewards_in_place_of_tests(visit):
    with visit("evaluations") as page:
        headings = page.locator(".attempt > h3:first-child")
        expect(headings).to_contain_text(["reward 0.25 · 2 tool calls, 1 failed", "reward 1.00"])
        expect(page.locator(".attempt [data-kind=result] pre")).to_have_text([SHOWN] * 3)
        expect(page.locator("#episodes")).not_to_contain_text("tests")


def test_the_comparison_has_rewards_and_calls_and_no_word_of_tests(run):
    comparison = compare(load_results([run]))
    assert [model.reward for model in comparison.last.models] == [0.25, 1]
    assert "| Reward |" in to_markdown(comparison)
    html = to_html(comparison)
    assert "Error from read" in html and "reward 0.25" in html
    assert "/0 tests" not in html and "<script" not in html
    assert diagnose(run).nodes == 2
