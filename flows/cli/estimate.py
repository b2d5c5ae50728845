"""`boltzflow estimate`"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flows.cli import options
from flows.cli.console import out, progress_bar
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from flows.settings.tree import Settings
from flows.text import percent, printable
from producers.messages.times import ago

if TYPE_CHECKING:
    from flows.estimates.estimators import Estimates
    from flows.estimates.holdout import Saving
    from flows.estimates.log import Log
    from flows.estimates.totals import Total
    from learners.arrays import Ints

_REMEDIES = {
    "bandit": "try a policy nearer the logged one, a longer log, or a learner that explores more",
    "selective": "wait for more labels, or audit more of the allowed events with --audit",
    "chargeback": "wait for more mature events, or let more blocks through with --holdout",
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
    harmless: options.Harmless = None,
    flagging: options.Flagging = None,
    feedback: Annotated[
        str | None,
        Option(
            "--feedback",
            metavar="full|bandit|chargeback",
            help="Use labels, only the costs paid, or only mature events.",
        ),
    ] = None,
    score_range: options.ScoreRange = None,
    key: Annotated[str | None, Option("--key", help="Only this key's events.")] = None,
    since: Annotated[
        str | None,
        Option("--since", metavar="AGE", help="Read only decisions newer than this, such as 30d."),
    ] = None,
    models: options.Models = None,
    brokers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """Estimate the saving, and what another threshold or cost setting would have cost."""
    flags = flag_settings(
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        harmless=harmless,
        flagging=flagging,
        feedback=feedback,
        score_range=score_range,
        models=models,
        brokers=brokers,
    )
    settings = load_settings(config, flags)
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
    from flows.estimates.savings import logged_saving, proposed_saving
    from flows.settings.misreading import misreading

    blocking = log.vocabulary.costs.roles.blocking
    block = printable(log.vocabulary.actions[blocking[0]]) if len(blocking) == 1 else "block"
    side = "above" if log.score_range[0] < log.score_range[1] else "below"
    policies = {f"{block} {side} {each:g}": log.threshold_policy(each) for each in thresholds}
    policies = policies or {"the static threshold for these costs": log.static_policy()}
    chargebacks = log.feedback == "chargeback"
    events = f"{len(log.action):,} {'mature ' * chargebacks}events"
    out.print(f"Cost per event over {events} with {log.feedback} feedback.")
    for note in (*misreading(log.vocabulary, "these estimates"), *log.notes):
        out.print(printable(note))
    if log.priced_as_logged:
        out.print("Costs came without labels, so a cost setting changes the policy, not its price.")
    elif real := log.real_losses:
        out.print(f"{real:,} events are priced at their real loss, which no cost setting changes.")
    saving = logged_saving(log)
    _show_saving("Saving against the baseline", saving, log)
    if (truth := log.true_cost(log.action)) is not None and saving.unlabelled:
        out.print(
            f"  by every label {(log.true_cost(log.sides.baseline) or 0) - truth:#.4g} an event"
        )
    if proposals := proposed_saving(log):
        _show_saving(f"Saving of {proposals.events:,} proposals in shadow mode", proposals, log)
    if chargebacks:
        # Without a holdout only a threshold that was asked for is a failure.
        refused = _show_sampled(log, saving, policies) * bool(thresholds)
    else:
        refused = _show_weighted(log, policies)
    if refused:
        remedy = _REMEDIES[log.feedback]
        if log.feedback == "bandit" and not log.priced_as_logged:
            remedy += "; as this log has its labels, --feedback full gives the exact cost"
        raise JobError(f"the log cannot support {', '.join(refused)}: {remedy}")


def _show_saving(title: str, saving: "Saving", log: "Log") -> None:
    if saving.total is None or saving.per_event is None:
        out.print(f"{title}: cannot be known, as {saving.reason}.")
        if saving.limits:
            least, most = map(_in_all, saving.limits)
            out.print(f"  Whatever their labels are, it is from {least} to {most} in all.")
        return
    out.print(f"{title}: {_interval(saving.total, _in_all, ' in all')}")
    out.print(f"  {_interval(saving.per_event, unit=' an event')}")
    if saving.share:
        out.print(f"  {_interval(saving.share, percent, ' of its cost')}")
    if saving.held_out:
        sample = "held-out" if log.feedback == "chargeback" else "labelled"
        out.print(
            f"  The two sides differ on {saving.unlabelled:,} events without a label, "
            f"and on {saving.held_out:,} {sample} ones that stand for them."
        )
    if saving.bounded:
        out.print(
            f"  Nothing stands for {saving.bounded:,} of them, which had no chance of a label: the "
            "figure goes by their risk, and the interval allows any label."
        )


def _show_sampled(log: "Log", logged: "Saving", policies: dict[str, "Ints"]) -> list[str]:
    """Costs and savings by the holdout. Returns the policies that it tells nothing of."""
    from flows.estimates.savings import policy_saving

    if not logged.events:
        return list(policies)

    def show(name: str, total: "Total | None", policy: "Ints") -> None:
        unknown = "unknown, as no held-out event stands for the blocks"
        out.print(f"{name}: {_interval(total.over(logged.events)) if total else unknown}")
        if (truth := log.true_cost(policy)) is not None:
            out.print(f"  by every label {truth:#.4g}")

    show("as logged", logged.cost, log.action)
    show("the baseline", logged.baseline_cost, log.sides.baseline)
    refused = []
    for name, policy in policies.items():
        saving = policy_saving(log, policy)
        show(name, saving.cost, policy)
        if saving.per_event:
            out.print(f"  saving against the baseline {_interval(saving.per_event)}")
        elif not saving.cost:
            refused.append(name)
    return refused


def _show_weighted(log: "Log", policies: dict[str, "Ints"]) -> list[str]:
    """Returns the policies that were refused."""
    from flows.estimates.estimators import Unsupported

    refused = []
    for name, policy in ({"as logged": None} | policies).items():
        try:
            estimates = log.estimate(policy)
        except Unsupported as reason:
            out.print(f"{name}: refused, as {reason}")
            refused.append(name)
            continue
        _show(name, estimates, log.true_cost(log.action if policy is None else policy))
    return refused


def _in_all(cost: float) -> str:
    return f"{cost:z,.0f}" if abs(cost) >= 1000 else f"{cost:z.4g}"


def _interval(
    total: "Total", text: Callable[[float], str] = "{:z#.4g}".format, unit: str = ""
) -> str:
    value, low, high = map(text, total)
    exact = math.isclose(total.low, total.high)
    return f"{value}{unit} (exact)" if exact else f"{value}{unit}  95%: {low} to {high}"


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
