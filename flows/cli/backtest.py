"""`boltzflow backtest`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from flows.cli import options
from flows.cli.console import err, progress_bar, say
from flows.cli.process import allow_all_imports
from flows.settings.loading import flag_settings, load_settings
from flows.text import printable


def backtest(
    table: options.Table,
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where the results go.")],
    models: options.Models = None,
    learner: Annotated[
        list[str] | None,
        Option("--learner", metavar="NAME", help="Repeat it to compare learners (adaptive)."),
    ] = None,
    swap: Annotated[
        list[str] | None,
        Option("--swap", metavar="TIME=DIR", help="Change to these models then. Repeatable."),
    ] = None,
    label_delay: options.LabelDelay = None,
    missing_labels: options.MissingLabels = 0.0,
    sharing: options.Sharing = None,
    retrain: options.Retrain = None,
    keep_features: options.KeepFeatures = None,
    baseline_threshold: options.BaselineThreshold = None,
    score_range: options.ScoreRange = None,
    fp_cost: options.FalsePositiveCost = None,
    fn_cost: options.FalseNegativeCost = None,
    currency: options.Currency = None,
    harmless: options.Harmless = None,
    flagging: options.Flagging = None,
    feedback: options.FeedbackKind = None,
    audit: options.Audit = None,
    mature_after: options.MatureAfter = None,
    holdout: options.Holdout = None,
    max_fpr: options.MaxFpr = None,
    shadow: Annotated[
        bool | None,
        Option("--shadow/--no-shadow", help="Act as the baseline, and report on the proposals."),
    ] = None,
    shards: options.Shards = None,
    partitions: Annotated[
        int | None, Option("--partitions", help="Decide as a job with this many would (1).")
    ] = None,
    seed: options.Seed = None,
    labels: options.LabelFile = None,
    config: options.Config = None,
) -> None:
    """Run the job's scorer and engine over history, and report what it would have saved."""
    from flows.backtest.runner import run_backtest
    from flows.backtest.swaps import parse_swap
    from flows.report.evaluation import evaluate
    from flows.report.page import write_results
    from flows.report.terminal import terminal_lines
    from learners.registry import LEARNERS

    flags = flag_settings(
        models=models,
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        currency=currency,
        harmless=harmless,
        flagging=flagging,
        feedback=feedback,
        audit=audit,
        mature_after=mature_after,
        holdout=holdout,
        baseline_threshold=baseline_threshold,
        score_range=score_range,
        max_fpr=max_fpr,
        shadow=shadow,
        seed=seed,
        sharing=sharing,
        retrain=retrain,
        keep_features=keep_features,
        shards=shards,
        partitions=partitions,
    )
    settings = load_settings(config, flags | {"table.label_file": labels})
    names = learner or [str(settings.learner.get("name"))]
    if any(".refitted:" in LEARNERS.get(name.lower(), "") for name in names):
        allow_all_imports()
    record = run_backtest(
        table,
        settings,
        out,
        progress_bar,
        learners=learner or (),
        label_delay=label_delay,
        missing_labels=missing_labels,
        swaps=[parse_swap(text) for text in swap or ()],
    )
    facts = write_results(evaluation := evaluate(record), out)
    for warning in facts["warnings"]:
        err.print(f"warning: {printable(warning)}")
    say(*terminal_lines(evaluation, facts), f"The report is {out / 'report.html'}")
