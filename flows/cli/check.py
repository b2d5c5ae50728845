"""`boltzflow check`"""

from rich.text import Text

from flows.cli.console import out
from flows.cli.options import Brokers, Config, Models, State
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from flows.text import printable

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def check(
    models: Models = None, state: State = None, brokers: Brokers = None, config: Config = None
) -> None:
    """Before going live, test the settings, models, broker, topics and a few real messages."""
    flags = flag_settings(brokers=brokers, models=models, state=state)
    settings = load_settings(config, flags)

    from flows.operations.checks.checklist import findings

    problems = []
    for level, subject, text in findings(settings):
        out.print(Text.assemble((f"{level:<9}", _STYLES[level]), f"{subject:<11}{printable(text)}"))
        if level == "problem":
            problems.append(text)
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise JobError(problems[0] + more)
