"""`boltzflow estimate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flows.cli import options
from flows.cli.console import out, progress_bar
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from flows.settings.tree import Settings
from flows.text import printable
from producers.messages.times import ago

if TYPE_CHECKING:
    from flows.estimates.estimators import Estimates
    from flows.estimates.log import Log

_REMEDIES = {
    "bandit": "try a policy nearer the logged one, a longer log, or a learner that explores more",
    "selective": "wait for more labels, or audit more of the allowed events with --audit",
}


def estimate(
    backtest: Annotated[
        Path | None,
        Argument(
            metavar="[BACKTEST]",
            help="A backtest's folder or decisions.parquet. Without it, the job's topics.",
        ),
    ] = None,
    thresholds: Annotated[
        list[float] | None,
        Option(
            "--threshold",
            metavar="SCORE",
            help="Block above this mean score; repeat it to compare. By default the costs set it.",
        ),
    ] = None,
    fp_cost: options.FalsePositiveCost = None,
    fn_cost: options.FalseNegativeCost = None,
    feedback: Annotated[
        str | None,
        Option("--feedback", metavar="full|bandit", help="Use labels, or only the costs paid."),
    ] = None,
    key: Annotated[str | None, Option("--key", help="Only this key's events.")] = None,
    since: Annotated[
        str | None,
        Option("--since", metavar="AGE", help="Read only decisions newer than this, such as 30d."),
    ] = None,
    models: options.Models = None,
    brokers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """Estimate from logged decisions what another threshold or cost setting would have cost."""
    flags = flag_settings(
        fp_cost=fp_cost, fn_cost=fn_cost, feedback=feedback, models=models, brokers=brokers
    )
    settings = load_settings(config, flags)
    if not all(0 <= threshold <= 1 for threshold in thresholds or ()):
        raise JobError("--threshold is a score, from 0 to 1")
    if backtest is None:
        log = _read_topics(settings, key, since)
    elif since or brokers:
        raise JobError("--since and --brokers are for the job's topics: leave out the backtest")
    else:
        from flows.estimates.from_backtest import backtest_log

        log = backtest_log(backtest, settings, key, settings.feedback.kind if feedback else None)
    _report(log, thresholds or [])


def _read_topics(settings: Settings, key: str | None, since: str | None) -> "Log":
    from flows.estimates.from_topics import topic_log
    from flows.settings.names import load_naming
    from flows.settings.vocabulary import load_vocabulary

    start = None if since is None else ago(since)
    vocabulary = load_vocabulary(settings, load_naming(settings).labels)
    with progress_bar("Reading", None) as advance:
        return topic_log(settings, vocabulary, key, start, advance)


def _report(log: "Log", thresholds: list[float]) -> None:
    from flows.estimates.estimators import Unsupported

    block = printable(log.vocabulary.actions[1])
    policies = {f"{block} above {each:g}": log.threshold_policy(each) for each in thresholds}
    policies = policies or {"the static threshold for these costs": log.static_policy()}
    out.print(f"Cost per event over {len(log.action):,} events with {log.feedback} feedback.")
    if log.priced_as_logged:
        out.print("Costs came without labels, so a cost setting changes the policy, not its price.")
    refused = []
    for name, policy in ({"as logged": None} | policies).items():
        try:
            estimates = log.estimate(policy)
        except Unsupported as reason:
            out.print(f"{name}: refused, as {reason}")
            refused.append(name)
            continue
        _show(name, estimates, log.true_cost(log.action if policy is None else policy))
    if refused:
        remedy = _REMEDIES[log.feedback]
        if log.feedback == "bandit" and not log.priced_as_logged:
            remedy += "; as this log has its labels, --feedback full gives the exact cost"
        raise JobError(f"the log cannot support {', '.join(refused)}: {remedy}")


def _show(name: str, estimates: "Estimates", truth: float | None) -> None:
    if estimates.exact:
        out.print(f"{name}: {estimates.ips.cost:#.4g} (exact)")
        return
    out.print(f"{name}: seen as well as in a sample of {estimates.effective_events:,.0f} events")
    for method, each in (
        ("IPS", estimates.ips),
        ("self-normalised", estimates.self_normalised),
        ("doubly robust", estimates.doubly_robust),
    ):
        out.print(f"  {method:<16} {each.cost:#.4g}  95%: {each.low:#.4g} to {each.high:#.4g}")
    if truth is not None:
        out.print(f"  {'by every label':<16} {truth:#.4g}")
    if rare := estimates.rare_events:
        out.print(f"  Barely seen events, on which the intervals allow any cost: {rare:,}")
