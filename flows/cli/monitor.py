"""`boltzflow monitor`"""

import signal
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

from typer import Option

from flows.cli.console import err, out, progress_bar
from flows.cli.options import Brokers, Config, Models
from flows.errors import JobError
from flows.settings.loading import load_settings
from producers.messages.times import ago

if TYPE_CHECKING:
    from rich.console import Group

    from flows.monitor.monitor import Monitor

_WEB_PORT = "8765"
_LISTED_KEYS = 10
_LOG_SECONDS = 10


def monitor(
    web: Annotated[bool, Option("--web", help="Serve a web page instead.")] = False,
    address: Annotated[
        str | None,
        Option("--address", metavar="HOST:PORT", help=f"Serve it here (127.0.0.1:{_WEB_PORT})."),
    ] = None,
    once: Annotated[bool, Option("--once", help="Print the figures so far, and exit.")] = False,
    key: Annotated[str | None, Option("--key", help="In the terminal, show only this key.")] = None,
    since: Annotated[
        str | None,
        Option("--since", metavar="AGE", help="Read only messages newer than this, such as 2h."),
    ] = None,
    models: Models = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Follow the job's decisions and outcomes, in the terminal or on a web page."""
    settings = load_settings(config, {"kafka.bootstrap_servers": brokers, "models.path": models})
    if (web or address) and (once or key):
        raise JobError("--once and --key are for the terminal: leave out --web and --address")
    start = None if since is None else ago(since)

    from flows.monitor.monitor import Monitor

    with closing(Monitor(settings, start)) as job:
        if once:
            with progress_bar("Reading", job.written) as advance:
                job.read_written(advance)
            if (view := _view(job, key)) is None:
                raise JobError(f"no decision has the key {key}")
            out.print(view, soft_wrap=False)
            return
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), job.following():
            if web or address:
                _serve(job, address or _WEB_PORT)
            else:
                _show(job, key)


def _serve(job: "Monitor", address: str) -> None:
    from flows.monitor.page import serve_page

    with closing(serve_page(job, address)) as server:
        err.print(f"The monitor is at {server.url}")
        while True:
            time.sleep(1)
            job.raise_failure()


def _show(job: "Monitor", key: str | None) -> None:
    from rich.live import Live

    with Live(console=out, auto_refresh=False) as live:
        while True:
            time.sleep(1)
            job.raise_failure()
            view = _view(job, key) or "No decision has had this key yet."
            if out.is_terminal:
                live.update(view, refresh=True)
            else:
                out.print(view, "", soft_wrap=False)
                time.sleep(_LOG_SECONDS - 1)


def _view(job: "Monitor", key: str | None) -> "Group | None":
    from flows.cli.monitor_view import terminal_view

    try:
        figures = job.figures(key, _LISTED_KEYS)
    except KeyError:
        return None
    return terminal_view(figures)
