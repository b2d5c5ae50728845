"""`boltzflow explain`"""

from typing import Annotated

from typer import Argument, Option

from flows.cli.console import progress_bar, say
from flows.cli.options import Brokers, Config, Harmless, Models, State
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings


def explain(
    event_id: Annotated[str, Argument(metavar="ID", help="The event's id.")],
    key: Annotated[str | None, Option("--key", help="Its key, which shortens the search.")] = None,
    everything: Annotated[
        bool, Option("--all", help="Find every decision on this id, not only the latest.")
    ] = False,
    brief: Annotated[
        bool, Option("--brief", help="Leave out the reasons in features, which take seconds.")
    ] = False,
    models: Models = None,
    harmless: Harmless = None,
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Say why an event got its action, in its features, and what its label was."""
    flags = flag_settings(brokers=brokers, models=models, harmless=harmless, state=state)
    settings = load_settings(config, flags)

    from flows.operations.explanation import explanation
    from flows.operations.lookup import find_history
    from flows.operations.reasons import ReasonFinder
    from flows.settings.names import load_naming

    naming = load_naming(settings)
    with progress_bar("Searching", None) as advance:
        history = find_history(settings, event_id, key, everything=everything, advance=advance)
    if not history.decisions and not history.letters:
        raise JobError(
            f"no decision or dead letter has the id {event_id}"
            f"{'' if key is None else f' and the key {key}'}: the job has not read the event yet, "
            f"or retention has deleted it from {settings.topics.decisions}"
        )
    say(*explanation(history, naming, None if brief else ReasonFinder(settings, naming)))
