"""The rows that cannot be decided, which in the job would be dead letters."""

from dataclasses import dataclass, field

_IDS_KEPT = 100


@dataclass
class Rows:
    """How many rows there are of some kind, and which came first."""

    events: int = 0
    labelled: int = 0
    first_ids: list[str] = field(default_factory=list)


@dataclass
class SetAside(Rows):
    """All the rows that were set aside, and the same by cause."""

    causes: dict[str, Rows] = field(default_factory=dict)

    def add(self, event_id: str, cause: str, *, labelled: bool) -> None:
        for rows in (self, self.causes.setdefault(cause, Rows())):
            rows.events += 1
            rows.labelled += labelled
            if len(rows.first_ids) < _IDS_KEPT:
                rows.first_ids.append(event_id)
