"""What a job with chargeback feedback cannot learn from a replayed table."""

from collections import Counter
from collections.abc import Collection, Iterator

from flows.backtest.suspect_blocks import LEAST_BLOCKS
from flows.settings.vocabulary import Vocabulary
from flows.text import counted, printable
from producers.tables.reader import Table

_SOURCES_SHOWN = 3
_MISREAD = (
    "A job takes the silence of each one that it allows for a negative, so it learns to block "
    "too little and overstates its saving."
)
_BACKTEST = "A backtest counts blank rows as unknown."


def chargeback_caveats(
    table: Table, vocabulary: Vocabulary, negative: Collection[str]
) -> Iterator[str]:
    """`negative` are the labels that are withheld."""
    actions = {word: vocabulary.find_action(word) for word in table.baseline_values}
    blocks = vocabulary.costs.blocks
    blocking = {word for word, action in actions.items() if action is not None and blocks[action]}
    blocked, sources = _counts(table, blocking, negative)
    blank = table.rows - table.label_counts.total()
    if blocked[None]:
        rows = counted(
            blocked[None],
            "row that the baseline blocked has",
            "rows that the baseline blocked have",
        )
        yield f"The history is censored: {rows} no label. {_MISREAD} {_BACKTEST}"
    elif blocked.total() >= LEAST_BLOCKS and set(blocked) <= set(negative):
        yield (
            f"The history seems censored: none of the {blocked.total():,} rows that the baseline "
            f"blocked is positive. {_MISREAD} Leave their labels blank, and use a backtest."
        )
    elif 0 < blank <= sum(table.label_counts[label] for label in negative):
        yield (
            "The history may be censored: it writes its negatives out, but "
            f"{counted(blank, 'row has', 'rows have')} no label. {_MISREAD} {_BACKTEST}"
        )
    if sources:
        names = ", ".join(f"{name:.40}" for name, _ in sources.most_common(_SOURCES_SHOWN))
        yield (
            f"Replay withholds {counted(sources.total(), 'negative label')} with a source "
            f"({printable(names)}) too. The job gets no such verdict, so a negative event that it "
            "sends to review stays unknown."
        )


def _counts(
    table: Table, blocking: Collection[str], negative: Collection[str]
) -> tuple[Counter[str | None], Counter[str]]:
    """The blocked rows by label, and the negative labels by source."""
    blocked, sources = Counter[str | None](), Counter[str]()
    for chunk in table.chunks():
        if not blocking and chunk.sources is None:
            break
        actions = zip(chunk.labels, chunk.baselines or (), strict=False)
        blocked.update(label for label, action in actions if action in blocking)
        given = zip(chunk.labels, chunk.sources or (), strict=False)
        sources.update(source for label, source in given if source and label in negative)
    return blocked, sources
