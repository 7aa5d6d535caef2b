"""Browse a run's rollout trees, also while it trains."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str]) -> None:
    """Serve the viewer until Ctrl-C."""
    parser = argparse.ArgumentParser(prog="murphy view", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="a training run's output_dir")
    parser.add_argument(
        "--port", type=int, default=8765, help="on 127.0.0.1; 0 takes any free one (default: 8765)"
    )
    args = parser.parse_args(argv)
    # Imported late, so that `--help` does not wait for the web server.
    from ..reports.viewer.app import HOST, create_server, listen, open_run

    server = create_server(open_run(args.run))
    with listen(args.port) as listener, contextlib.suppress(KeyboardInterrupt):
        url = f"http://{HOST}:{listener.getsockname()[1]}/"
        print(f"Viewing {args.run} at {url} (Ctrl-C stops)", flush=True)
        server.run([listener])
