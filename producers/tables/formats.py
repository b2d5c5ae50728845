"""Which kind of table a file is."""

from pathlib import Path

from producers.tables.settings import TableSettings
from producers.tables.sources import ParquetSource, Source


def open_source(path: Path, settings: TableSettings) -> Source:
    path.open("rb").close()
    return ParquetSource(path)
