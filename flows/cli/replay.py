"""`boltzflow replay`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from flows.cli import options
from flows.cli.console import err, out, progress_bar
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings


def replay(
    table: options.Table,
    models: options.Models = None,
    label_delay: options.LabelDelay = None,
    missing_labels: options.MissingLabels = 0.0,
    speed_up: Annotated[
        float | None,
        Option("--speed-up", metavar="X", help="Replay at X times the table's own pace."),
    ] = None,
    rate: Annotated[
        float | None, Option("--rate", metavar="N", help="Send this many events a second.")
    ] = None,
    shards: options.Shards = None,
    partitions: Annotated[
        int | None, Option("--partitions", help="Partitions of the topics, if they are new (1).")
    ] = None,
    seed: options.Seed = None,
    brokers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """Publish a table's events and delayed labels to Kafka, paced or at full speed."""
    from producers.kafka.replay import Pace
    from producers.kafka.replay import replay as publish
    from producers.tables.reader import open_table
    from producers.tables.timeline import timeline

    flags = flag_settings(
        models=models, shards=shards, partitions=partitions, seed=seed, brokers=brokers
    )
    settings = load_settings(config, flags)
    pace = Pace(speed_up, rate)
    wanted = None
    if settings.models.path:
        from flows.settings.setup import wanted_features
        from learners.classifiers.scorer import load_scorer

        wanted = wanted_features(load_scorer(Path(settings.models.path)))
    with open_table(table, settings.table, wanted) as source:
        if source.categories and not wanted:
            name = (source.feature_names or ())[min(source.categories)]
            raise JobError(
                f"column {name} holds categories, whose codes only the models know: give --models"
            )
        batches = timeline(
            source, label_delay, missing_share=missing_labels, seed=settings.decisions.seed
        )
        shown = 0

        def show(events: int, labels: int) -> None:
            nonlocal shown
            advance(events - shown)
            if speed_up and shown < events == source.rows:
                err.print("Every event is sent. The labels that remain follow as they fall due.")
            shown = events

        with progress_bar("Replaying", source.rows) as advance:
            events, labels = publish(
                batches,
                settings.kafka,
                settings.topics,
                feature_names=source.feature_names,
                pace=pace,
                after_batch=show,
            )
    kind = "synthetic events" if source.synthetic else "events"
    topics = settings.topics
    out.print(
        f"Sent {events:,} {kind} to {topics.events} and {labels:,} labels to {topics.labels}."
    )
