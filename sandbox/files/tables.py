"""Finds the table in a CSV or TSV text. Where it could be read in two ways, it refuses and says why."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ...protocol.errors import Refusal
from ...protocol.limits import MAX_ROWS, MAX_VALUE_BYTES
from ...protocol.scripts import RowsRequest
from ...protocol.values import clip, refuse_oversize

_DELIMITERS = ",;\t|"
_SAMPLE = 200
_EXCEL_DELIMITER = re.compile(r'"?sep=([^"\n])"?[,;\t ]*(?=\n)', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_YEAR_OR_LABEL = re.compile(r"\b\d{4}\b|:\Z")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class _Record(NamedTuple):
    line: int
    cells: list[str]
    after_gap: bool
    """Whether an empty row is above it."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def table_rows(text: str, request: RowsRequest) -> Iterator[dict[str, str]]:
    # The limit is the whole process's, and by default refuses a cell of over 128 KiB.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_BYTES))
    return _Table(text, request).rows()


class _Table:
    def __init__(self, text: str, request: RowsRequest) -> None:
        stated = _EXCEL_DELIMITER.match(text)
        self._text = text[stated.end() :] if stated else text
        self._request = request
        self._delimiter = request.delimiter or (stated[1] if stated else self._find_delimiter())

    def rows(self) -> Iterator[dict[str, str]]:
        request, records = self._request, self._all_records()
        if request.header and not (records and records[0].line == request.header):
            raise self._bad(request.header, "is empty or inside a cell, so it cannot be the header.")
        if request.columns:
            names, records = self._names(request.columns, "`columns`"), records[bool(request.header) :]
        elif records:
            at = 0 if request.header else self._find_header(records[:_SAMPLE])
            names = self._names(records[at].cells, f"line {records[at].line}")
            records = _without_repeats(records[at], records[at + 1 :])
        else:
            return
        if not request.end and (footer := _footer(records)):
            fix = f"Give `end: {footer.line - 1}` to leave it out, or `end: {records[-1].line}` to keep it."
            raise self._ambiguous(f"line {footer.line} may be a total or a note, and not a row. {fix}")
        used = {at for record in records for at, cell in enumerate(record.cells) if cell}
        columns = {at: name or f"column{at + 1}" for at, name in enumerate(names) if name or at in used}
        self._names(columns.values(), "the header")
        size = len(records) * sum(len(name) + 6 for name in columns.values())
        refuse_oversize(size, f"The list of rows of '{request.path}'")
        for line, cells, _ in records:
            if any(cells[len(names) :]):
                raise self._bad(
                    line,
                    f"has {len(cells)} cells, but the header has {len(names)}. Put a cell that holds"
                    f" {self._delimiter!r} in double quotes, or give the option `delimiter` or `header`.",
                )
            yield {name: cells[at] if at < len(cells) else "" for at, name in columns.items()}

    def _all_records(self) -> list[_Record]:
        # A few more than the limit allows, so that the caller sees that it was passed.
        most = MAX_ROWS + _SAMPLE + 1
        # Spaces after a closing quote are harmless, but the strict reader takes them for a broken cell.
        unpadded = re.sub(f'" +(?=[{re.escape(self._delimiter)}\\n]|\\Z)', '"', self._text)
        try:
            records = list(islice(self._records(self._delimiter, strictly=unpadded), most))
            return records if unpadded == self._text else list(islice(self._records(self._delimiter), most))
        except Refusal:
            if self._delimiter != "\t":
                raise
        # Databases write TSV with no quoting, so there a quote can be plain text.
        return list(islice(self._records("\t", quoted=False), most))

    def _records(self, delimiter: str, strictly: str = "", quoted: bool = True) -> Iterator[_Record]:
        """The rows that are not empty, from the option `header` to the option `end`.

        `strictly` is a text to read in place of the file's, in which a stray quote is an error.
        """
        above = (self._request.header or 1) - 1
        reader = csv.reader(
            islice(io.StringIO(strictly or self._text), above, None),
            delimiter=delimiter,
            skipinitialspace=delimiter != " ",
            strict=bool(strictly),
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        )
        line, after_gap, end = above + 1, False, self._request.end
        try:
            while (not end or line <= end) and (found := next(reader, None)) is not None:
                # The indentation of a text of several lines may matter.
                cells = [cell if "\n" in cell.strip() else cell.strip() for cell in found]
                if any(cells):
                    yield _Record(line, cells, after_gap)
                line, after_gap = above + reader.line_num + 1, not any(cells)
        except csv.Error:
            raise self._bad(
                line, 'has a quote that does not close at the end of its cell. Inside quotes, write " as "".'
            ) from None

    def _find_delimiter(self) -> str:
        """The one that splits the most rows alike. `csv.Sniffer` is misled by titles and decimal commas."""
        shares: dict[str, float] = {}
        first_widths: dict[str, int] = {}
        for delimiter in _DELIMITERS:
            sample = list(islice(self._records(delimiter), _SAMPLE))
            widths = [len(record.cells) for record in sample] or [1]
            usual = _most_common(widths[_title_length(sample) :])
            shares[delimiter] = widths.count(usual) / len(widths) if usual > 1 else 0
            first_widths[delimiter] = widths[0]
        if self._request.path.lower().endswith(".tsv") and (shares["\t"] or not any(shares.values())):
            return "\t"
        if not (most := max(shares.values())):
            return max(first_widths, key=first_widths.__getitem__)
        best = [delimiter for delimiter, share in shares.items() if share == most]
        if "\t" in best:
            return "\t"
        if len(best) > 1:
            options = " or ".join(map(repr, best))
            raise self._ambiguous(f"its cells could be separated by {options}. Give the option `delimiter`.")
        return best[0]

    def _find_header(self, sample: list[_Record]) -> int:
        """The index of the first row that is as full as the usual one. Only a title may be above it."""
        usual = _most_common([record.filled for record in sample[_title_length(sample) :]])
        # An index column has no name.
        at = next(at for at, each in enumerate(sample) if each.filled + (not each.cells[0]) >= usual)
        header, above, below = sample[at], sample[:at], sample[at + 1 :]
        if above and not self._is_title(above, header):
            raise self._which_header(above[-1], header)
        if _NUMBER.fullmatch(header.cells[0]):
            raise self._ambiguous(
                f"line {header.line} starts with a number, so it may be data. Give `header: {header.line}`"
                " if it names the columns, or else their names as `columns`."
            )
        # What looked like a header may be a title after all, as wide as the table.
        for index, record in enumerate(below[:5]):
            under_title = record.after_gap and self._reads_as_title(header, record)
            if under_title or (
                (not index or record.after_gap) and _heads_numbers(record, below[index + 1 :])
            ):
                raise self._which_header(header, record)
        return at

    def _is_title(self, above: list[_Record], header: _Record) -> bool:
        if all(record.cells[0].startswith("#") for record in above):
            return True
        # Under a one-word name, rows with ", " are a list of one column.
        if len(above) == len(above[0].cells) == len(above[0].cells[0].split()) == 1 and self._spaced(header):
            return False
        return header.after_gap or all(record.filled == 1 for record in above)

    def _reads_as_title(self, first: _Record, after_gap: _Record) -> bool:
        if first.filled == 1 and " " in first.cells[0]:
            return True
        return any(map(_YEAR_OR_LABEL.search, first.cells)) or self._spaced(first) > self._spaced(after_gap)

    def _spaced(self, record: _Record) -> bool:
        """Whether a space follows a delimiter, as in a sentence."""
        return f"{self._delimiter} " in self._text.split("\n", record.line)[record.line - 1]

    def _names(self, cells: Iterable[str], where: str) -> list[str]:
        names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in cells]
        for name, times in Counter(filter(None, names)).items():
            if times > 1:
                raise self._ambiguous(
                    f"{where} has {times} columns named '{clip(name, 80)}'. Rename one, or give the options"
                    " `header` and `columns`."
                )
        return names

    def _which_header(self, first: _Record, second: _Record) -> Refusal:
        one, other = (
            f"line {record.line} ({clip(self._delimiter.join(record.cells), 60)!r})"
            for record in (first, second)
        )
        return self._ambiguous(f"its header could be {one} or {other}. Give that line's number as `header`.")

    def _ambiguous(self, why: str) -> Refusal:
        return Refusal("AMBIGUOUS_ROWS", f"'{self._request.path}' is ambiguous: {why}")

    def _bad(self, line: int, why: str) -> Refusal:
        return Refusal("BAD_ROWS", f"'{self._request.path}', line {line}, {why}")


def _title_length(sample: list[_Record]) -> int:
    """How many lines of one cell are set apart at the top. In a short file they may outnumber the rows."""
    for at, record in enumerate(sample[:20]):
        if record.filled > 1:
            return at if record.after_gap or sample[0].cells[0].startswith("#") else 0
    return 0


def _without_repeats(header: _Record, records: list[_Record]) -> list[_Record]:
    """Files that were joined repeat their header, with its BOM. In one column, that could be a value."""
    if header.filled < 2:
        return records
    first, *rest = header.cells
    firsts = (first, f"\ufeff{first}", f'\ufeff"{first}"')
    return [each for each in records if each.cells[0] not in firsts or each.cells[1:] != rest]


def _footer(records: list[_Record]) -> _Record | None:
    """The first of the last rows, if they are a total, or notes of one cell set apart from fuller rows."""
    at = next((at for at, record in enumerate(records) if record.filled == 1), 0)
    notes = records[at:]
    if at and notes[0].after_gap and " " in notes[0].cells[0] and all(each.filled == 1 for each in notes):
        return notes[0]
    return records[-1] if records and _TOTAL.fullmatch(records[-1].cells[0]) else None


def _most_common(widths: list[int]) -> int:
    return max(Counter(widths).items(), key=lambda each: (each[1], each[0]))[0]


def _heads_numbers(record: _Record, below: list[_Record]) -> bool:
    """Whether a row has no digit, but has a word above a column of numbers, as a header or units have."""
    if len(below) < 2 or any(letter.isdigit() for cell in record.cells for letter in cell):
        return False
    return any(
        cell and all(at < len(each.cells) and _NUMBER.fullmatch(each.cells[at]) for each in below)
        for at, cell in enumerate(record.cells)
    )
