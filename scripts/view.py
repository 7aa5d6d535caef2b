"""Browse a run, also while it trains, and evaluations side by side."""

import argparse
import contextlib
import signal
from collections.abc import Sequence
from pathlib import Path

from ..common.listening import url_of
from ..common.token_files import make_stdout_private, published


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
    from ..common.access import Access
    from ..reports.viewer.app import create_server, listen
    from ..reports.viewer.folder import check_folder

    for folder in args.folders:
        check_folder(folder)
    access = Access()
    server = create_server(*args.folders, access=access)
    with (
        listen(args.port) as listener,
        published(listener, access.token),
        contextlib.suppress(KeyboardInterrupt),
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the files are removed
        query = f"?token={access.token}" if make_stdout_private() else ""
        url = f"{url_of(listener)}/{query}"
        print(f"Viewing {', '.join(map(str, args.folders))} at {url} (Ctrl-C stops)", flush=True)
        server.run([listener])
