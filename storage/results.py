"""Streams a run's result rows from the store, without building the run's state."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..protocol.events import StoredEvent
from ..protocol.views.results import ResultRow, RowFold
from .reader import Reader, unless_deleted


class EarlierCosts:
    """Looks up what reused results cost, reading each earlier run once."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._by_run: dict[str, dict[str, tuple[float | None, str | None]]] = {}

    def added_to(self, row: ResultRow) -> ResultRow:
        if not (row.reused_from and row.usage):
            return row
        if row.reused_from not in self._by_run:
            self._by_run[row.reused_from] = self._read(row.reused_from)
        cost, currency = self._by_run[row.reused_from].get(row.task_id, (None, None))
        return replace(row, cost=cost, currency=currency)

    def _read(self, run_id: str) -> dict[str, tuple[float | None, str | None]]:
        with unless_deleted():
            rows = filter(None, map(RowFold().take, self._reader.records(run_id, long_texts=False)))
            return {row.task_id: (row.cost, row.currency) for row in rows if row.currency}
        return {}


class ResultReader:
    """A `RowFold` that also gives reused rows their cost, for which it may read the store."""

    def __init__(self, reader: Reader) -> None:
        self._fold = RowFold()
        self._costs = EarlierCosts(reader)

    def take(self, record: StoredEvent) -> ResultRow | None:
        row = self._fold.take(record)
        return row and self._costs.added_to(row)


def result_rows(
    reader: Reader, run_id: str, long_texts: bool = True, follow: bool = False
) -> Iterator[ResultRow]:
    """The rows so far, as their tasks ended. With `follow`, also the later ones, until the run ends."""
    records = reader.follow(run_id) if follow else reader.records(run_id, long_texts=long_texts)
    return filter(None, map(ResultReader(reader).take, records))
