"""`boltzflow replay`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Option

from flows.cli import options
from flows.cli.console import err, out, progress_bar, say
from flows.errors import JobError
from flows.settings.loading import flag_settings, load_settings
from flows.settings.tree import Settings
from flows.text import counted

if TYPE_CHECKING:
    from flows.settings.vocabulary import Vocabulary
    from learners.classifiers.scorer import Outline
    from producers.tables.reader import Table

_HARMLESS = "absent_features", "pass_through", "headers", "topic"

log = logging.getLogger(__name__)


def replay(
    table: options.Table,
    models: options.Models = None,
    labels: options.LabelFile = None,
    label_delay: options.LabelDelay = None,
    missing_labels: options.MissingLabels = 0.0,
    feedback: options.FeedbackKind = None,
    harmless: options.Harmless = None,
    score_range: options.ScoreRange = None,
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
    from flows.cli.replay_caveats import chargeback_caveats
    from flows.settings.vocabulary import labelling
    from producers.kafka.replay import Pace
    from producers.kafka.replay import replay as publish
    from producers.tables.reader import open_table
    from producers.tables.timeline import timeline

    flags = flag_settings(
        models=models,
        shards=shards,
        partitions=partitions,
        seed=seed,
        brokers=brokers,
        feedback=feedback,
        harmless=harmless,
        score_range=score_range,
    )
    settings = load_settings(config, flags | {"table.label_file": labels})
    _check_own_format(settings)
    pace = Pace(speed_up, rate)
    outline = wanted = None
    if settings.models.path:
        from flows.settings.setup import wanted_features
        from learners.classifiers.scorer import read_features

        outline = read_features(Path(settings.models.path), settings.models.categories)
        wanted = wanted_features(outline.features)
    fields = _cost_fields(settings, outline) if outline else []
    labelled = labelling(settings, outline.class_names if outline else None)
    with open_table(
        table, settings.table, wanted, fields, settings.models.score_range, labelled
    ) as source:
        if source.categories and not wanted:
            name = (source.feature_names or ())[min(source.categories)]
            raise JobError(
                f"column {name} holds categories, whose codes only the models know: give --models"
            )
        for role, name in () if wanted else source.displaced_roles.items():
            log.warning(
                "Column %s is sent as a feature; if it is the %s, give --models", name, role
            )
        source.add_spare_fields()
        chargeback = settings.feedback.kind == "chargeback"
        if feedback and settings.feedback.kind in ("selective", "bandit"):
            log.warning("Replay cannot see the job's actions, so it sends every label")
        withheld = _negative_labels(source, settings, outline) if chargeback else set()
        if chargeback:
            for caveat in chargeback_caveats(source, _vocabulary(settings, outline), withheld):
                log.warning("%s", caveat)
        batches = timeline(
            source,
            label_delay,
            missing_share=missing_labels,
            seed=settings.decisions.seed,
            withheld=withheld,
        )
        shown = 0

        def show(events: int, _: int) -> None:
            nonlocal shown
            advance(events - shown)
            if speed_up and shown < events == source.rows:
                err.print("Every event is sent. The labels that remain follow as they fall due.")
            shown = events

        with progress_bar("Replaying", source.rows) as advance:
            events, sent = publish(
                batches,
                settings.kafka,
                settings.topics,
                feature_names=source.feature_names,
                field_names=source.field_names,
                pace=pace,
                after_batch=show,
            )
    kind = "synthetic event" if source.synthetic else "event"
    topics = settings.topics
    out.print(
        f"Sent {counted(events, kind)} to {topics.events} "
        f"and {counted(sent, 'label')} to {topics.labels}."
    )
    if source.field_names:
        say(f"Events carry these fields for cost formulas: {', '.join(source.field_names)}.")
    if count := sum(source.label_counts[label] for label in withheld):
        out.print(
            f"Withheld {counted(count, 'negative label')}, from any source: "
            "with chargebacks, silence means negative."
        )


def _check_own_format(settings: Settings) -> None:
    """Under a mapping that would not read our messages, the topics are someone else's."""
    tables = {"events": settings.events, "labels": settings.label_topics[settings.topics.labels]}
    for table, mapping in tables.items():
        if changed := [
            name for name in msgspec.to_builtins(mapping) or () if name not in _HARMLESS
        ]:
            raise JobError(
                f"replay writes boltzflow's own messages, but {table}.{changed[0]} describes "
                f"others; give it and its job settings without [{table}], and [topics] of their own"
            )


def _vocabulary(settings: Settings, outline: "Outline | None") -> "Vocabulary":
    from flows.settings.vocabulary import load_vocabulary

    classes = outline.class_names or tuple(map(str, range(outline.classes))) if outline else None
    return load_vocabulary(settings, classes)


def _cost_fields(settings: Settings, outline: "Outline") -> list[str]:
    """Of the costs in the settings, if any. Models without feature names leave no spare columns."""
    from flows.amounts import other_fields
    from producers.messages.formats import EVENT_FIELDS

    fields = other_fields(_vocabulary(settings, outline).costs, outline.features)
    return [field for field in fields if field not in EVENT_FIELDS]


def _negative_labels(table: "Table", settings: Settings, outline: "Outline | None") -> set[str]:
    """The ways in which the table writes the harmless label."""
    vocabulary = _vocabulary(settings, outline)
    indices = {label: vocabulary.label_index(label) for label in table.label_values}
    harmless = vocabulary.costs.harmless
    negative = {label for label, index in indices.items() if index == harmless}
    if not negative and len(indices) > 1 and None in indices.values():
        found = ", ".join(f"{label!r:.40}" for label in table.label_values[:6])
        raise JobError(
            f"{table.path} has the labels {found}, but the negative one is to be "
            f"{vocabulary.labels[harmless]!r}: set decisions.labels to their names, "
            "the negative first"
        )
    return negative
