"""`murphy view`: serve the viewer."""

import contextlib
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..common.flags import parse, positional
from ..common.listening import listen, url_of
from ..common.options import option
from ..common.token_files import make_stdout_private, published


@dataclass(kw_only=True)
class Options:
    """Browse a run, also while it trains, and evaluations side by side."""

    folders: list[Path] = positional("FOLDER", "A run, an evaluation, or a folder of evaluations.")
    port: int = option(8765, "On 127.0.0.1; 0 takes any free one.")


def main(argv: Sequence[str]) -> None:
    """Serve the viewer until Ctrl-C."""
    args = parse(Options, "view", argv)
    # Imported late, so that `--help` does not wait for the web server.
    from ..common.access import Access
    from ..reports.viewer.app import HOST, create_server
    from ..reports.viewer.folder import check_folder

    for folder in args.folders:
        check_folder(folder)
    access = Access()
    server = create_server(*args.folders, access=access)
    with (
        listen(HOST, args.port) as listener,
        published(listener, access.token),
        contextlib.suppress(KeyboardInterrupt),
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the files are removed
        query = f"?token={access.token}" if make_stdout_private() else ""
        url = f"{url_of(listener)}/{query}"
        print(f"Viewing {', '.join(map(str, args.folders))} at {url} (Ctrl-C stops)", flush=True)
        server.run([listener])
