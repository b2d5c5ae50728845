"""`boltzflow resend`"""

from collections import Counter
from typing import Annotated

from typer import Option

from flows.cli.console import say
from flows.cli.options import Brokers, Config
from flows.settings.loading import flag_settings, load_settings


def resend(
    kinds: Annotated[
        list[str] | None,
        Option("--kind", metavar="KIND", help="Only letters of this kind, such as wrong_width."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count what would be sent.")] = False,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Send dead letters to the job again, once their cause is fixed."""
    settings = load_settings(config, flag_settings(brokers=brokers))

    from flows.operations.resending import resend_letters

    result = resend_letters(settings, kinds or (), dry_run=dry_run)
    say(f"{'Would send' if dry_run else 'Sent'}: {_by_kind(result.sent) or 'nothing'}")
    for title, counts in (
        ("Sent before", result.sent_before),
        ("Of other kinds", result.not_chosen),
        ("Cut off, so only their producer can send them again", result.cut_off),
    ):
        if counts:
            say(f"{title}: {_by_kind(counts)}")
    for letter in result.first_cut_off:
        say(f"  {letter.source}, {letter.length:,} bytes: {letter.reason}")
    if result.foreign:
        say(f"Not dead letters of this job's events and labels: {result.foreign:,}")


def _by_kind(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
