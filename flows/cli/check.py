"""`boltzflow check`"""

from rich.text import Text

from flows.cli import options
from flows.cli.console import out, say
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from flows.text import printable

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def check(
    models: options.Models = None,
    state: options.State = None,
    brokers: options.Brokers = None,
    baseline_threshold: options.BaselineThreshold = None,
    score_range: options.ScoreRange = None,
    fp_cost: options.FalsePositiveCost = None,
    fn_cost: options.FalseNegativeCost = None,
    harmless: options.Harmless = None,
    flagging: options.Flagging = None,
    feedback: options.FeedbackKind = None,
    mature_after: options.MatureAfter = None,
    holdout: options.Holdout = None,
    config: options.Config = None,
) -> None:
    """Before going live, test the settings, models, broker, topics and a few real messages."""
    flags = flag_settings(
        brokers=brokers,
        models=models,
        state=state,
        baseline_threshold=baseline_threshold,
        score_range=score_range,
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        harmless=harmless,
        flagging=flagging,
        feedback=feedback,
        mature_after=mature_after,
        holdout=holdout,
    )
    settings = load_settings(config, flags)

    from flows.operations.checks.checklist import findings

    problems, proposed = [], list[str]()
    for level, subject, text, lines in findings(settings):
        out.print(Text.assemble((f"{level:<9}", _STYLES[level]), f"{subject:<11}{printable(text)}"))
        if level == "problem":
            problems.append(text)
        proposed += lines
    say(*proposed)
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise JobError(problems[0] + more)
