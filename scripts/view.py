"""Browse a run, also while it trains, and evaluations side by side."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str]) -> None:
    """Serve the viewer until Ctrl-C."""
    parser = argparse.ArgumentParser(prog="murphy view", description=__doc__)
    parser.add_argument(
        "folders",
        nargs="+",
        type=Path,
        metavar="FOLDER",
        help="a training run, an evaluation, or a folder of evaluations such as an experiment's",
    )
    parser.add_argument(
        "--port", type=int, default=8765, help="on 127.0.0.1; 0 takes any free one (default: 8765)"
    )
    args = parser.parse_args(argv)
    # Imported late, so that `--help` does not wait for the web server.
    from ..reports.viewer.app import HOST, create_server, listen
    from ..reports.viewer.folder import check_folder

    for folder in args.folders:
        check_folder(folder)
    server = create_server(*args.folders)
    with listen(args.port) as listener, contextlib.suppress(KeyboardInterrupt):
        url = f"http://{HOST}:{listener.getsockname()[1]}/"
        print(f"Viewing {', '.join(map(str, args.folders))} at {url} (Ctrl-C stops)", flush=True)
        server.run([listener])
