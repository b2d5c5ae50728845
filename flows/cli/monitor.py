"""`boltzflow monitor`"""

import signal
from contextlib import closing, suppress
from typing import Annotated

from typer import Option

from flows.cli.console import err
from flows.cli.options import Brokers, Config, Currency, Flagging, Harmless, Models, State
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from producers.messages.times import ago

_WEB_PORT = "8765"
_LISTED_KEYS = 10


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
    window: Annotated[
        str | None,
        Option("--window", metavar="LENGTH", help="In the terminal, what is recent, such as 6h."),
    ] = None,
    find: Annotated[
        str,
        Option(
            "--find",
            metavar="TEXT",
            help="In the terminal, list the keys that hold this.",
            show_default=False,
        ),
    ] = "",
    sort: Annotated[
        str | None,
        Option(
            "--sort",
            metavar="FIGURE",
            help="In the terminal, sort keys by decisions, blocked, cost, saving, fpr, "
            "recall or key.",
        ),
    ] = None,
    harmless: Harmless = None,
    flagging: Flagging = None,
    currency: Currency = None,
    models: Models = None,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Follow the job's decisions and outcomes, in the terminal or on a web page."""
    names = {"harmless": harmless, "flagging": flagging, "currency": currency}
    settings = load_settings(
        config, flag_settings(brokers=brokers, models=models, state=state, **names)
    )
    if (web or address) and (once or key or window or find or sort):
        raise JobError(
            "--once, --key, --window, --find and --sort are for the terminal: "
            "leave out --web and --address"
        )
    start = None if since is None else ago(since)

    from flows.cli import monitor_view
    from flows.monitor.address import read_order, read_window
    from flows.monitor.figures import View
    from flows.monitor.keys import KeyQuery
    from flows.monitor.monitor import Monitor

    view = View(key, read_window(window), KeyQuery(find, read_order(sort), per_page=_LISTED_KEYS))
    with closing(Monitor(settings, start)) as job:
        if once:
            monitor_view.show_once(job, view)
            return
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), job.following():
            if web or address:
                from flows.monitor.page import serve_page

                with closing(serve_page(job, address or _WEB_PORT)) as server:
                    err.print(f"The monitor is at {server.url}")
                    while True:
                        job.wait(1)
            else:
                monitor_view.show_live(job, view)
