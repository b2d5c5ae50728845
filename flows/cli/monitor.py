"""`boltzflow monitor`"""

import signal
from contextlib import closing, suppress
from typing import Annotated

from typer import Option

from flows.cli.console import err
from flows.cli.options import Brokers, Config, Models
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from producers.messages.times import ago

_WEB_PORT = "8765"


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
    settings = load_settings(config, flag_settings(brokers=brokers, models=models))
    if (web or address) and (once or key):
        raise JobError("--once and --key are for the terminal: leave out --web and --address")
    start = None if since is None else ago(since)

    from flows.cli import monitor_view
    from flows.monitor.monitor import Monitor

    with closing(Monitor(settings, start)) as job:
        if once:
            monitor_view.show_once(job, key)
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
                monitor_view.show_live(job, key)
