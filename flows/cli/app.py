"""The `boltzflow` command."""

import importlib
import logging
import sys

import typer

from flows.cli.installing import for_this_installation, missing_package
from flows.cli.process import TABLE_COMMANDS, tune_for_tables
from flows.errors import JobError
from flows.text import printable
from learners.errors import LearnerError
from producers.errors import InputError

COMMANDS = (
    "demo",
    "train",
    "backtest",
    "replay",
    "check",
    "run",
    "stop",
    "swap",
    "models",
    "export",
    "monitor",
    "explain",
    "estimate",
    "resend",
    "state",
    "ember",
    "simulate",
)


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Keep a classifier's decisions good under drift, from delayed labels on Kafka.",
        no_args_is_help=True,
        add_completion=False,
        # Its tracebacks can show local variables, secrets among them.
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for name in COMMANDS:
        command = getattr(importlib.import_module(f"flows.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    if sys.argv[1:] and sys.argv[1] in TABLE_COMMANDS:
        tune_for_tables()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    for package in ("flows", "learners", "producers"):
        logging.getLogger(package).setLevel(logging.INFO)
    # kafka-python logs every retry; what finally fails reaches the user as an error.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    try:
        build_app()(prog_name="boltzflow")
    except (JobError, LearnerError, InputError, OSError) as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        _fail(missing_package(error))


def _fail(message: str) -> None:
    logging.getLogger(__name__).error("error: %s", printable(for_this_installation(message)))
    sys.exit(1)
