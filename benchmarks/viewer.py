"""Times `murphy view` in Chromium, on the made-up run of 100,000 nodes of diagnose.py.

Run: python benchmarks/viewer.py
"""

import argparse
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from diagnose import NODES_PER_STEP, write_run
from playwright.sync_api import Page, sync_playwright

from murphy.evaluation.runs import RunFolder


def browse(page: Page, url: str, launched: float) -> None:
    """Print when each part of the page is there. The server has read nothing yet."""

    def show(what: str, selector: str, since: float) -> None:
        page.wait_for_selector(selector, timeout=300_000)
        print(f"{what}: {time.perf_counter() - since:.2f} s")

    def follow(link: str, what: str, selector: str) -> None:
        clicked = time.perf_counter()
        page.locator(link).first.dispatch_event("click")
        show(what, selector, since=clicked)

    opened = time.perf_counter()
    page.goto(url)
    show("overview with its curves", "#curves svg", since=opened)
    show("  from the command's start", "#curves svg", since=launched)
    follow("a:text-is('repeated')", "a repeated answer, while the diagnosis runs", "#node .code")
    follow("a:text-is('Overview')", "back on the overview", "#curves svg")
    show("findings, from opening the page", ".finding, .healthy", since=opened)
    follow("a:text-is('Trees')", "all trees indexed", "#status:not(:has-text('indexing'))")
    print(f"  {page.inner_text('#status')}")
    follow("a:has-text('history')", "a task's history after that", "#history")


def measure(run: Path) -> None:
    """Serve the run in another process, and browse it."""
    command = [sys.executable, "-P", "-m", "murphy.scripts", "view", run, "--port", "0"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        launched = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                browse(page, re.findall(r"http://\S+", server.stdout.readline())[0], launched)
                status = Path(f"/proc/{server.pid}/status").read_text()
                peak = re.findall(r"VmHWM:\s+(\d+)", status)[0]
                print(f"server's peak memory: {int(peak) * 1024 / 1e6:.0f} MB")
            finally:
                server.terminate()


def main() -> None:
    """Write the run, unless one is given, and measure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--run", type=Path, help="a run to use instead; it must have repeats")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.run is None:
            steps = math.ceil(args.nodes / NODES_PER_STEP)
            write_run(RunFolder(Path(folder)), steps, released=False)
        measure(args.run or Path(folder))


if __name__ == "__main__":
    main()
