"""`readRows` on files as people save them."""

import csv
import io
import random

import pytest

from callboard import Refusal
from callboard.protocol.scripts import RowsRequest
from callboard.protocol.turns import Access
from callboard.sandbox.files.rows import read_rows

ROWS = [{"id": "007", "text": "Zoë, late"}, {"id": "2", "text": "fine"}]
BODY = 'id,text\n007,"Zoë, late"\n2,fine\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(RowsRequest(name, **options), Access(str(tmp_path), "read"))

    return read


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        "\ufeff" + BODY.replace("\n", "\r\n"),
        BODY.replace("\n", "\r"),
        "id;text\n007;Zoë, late\n2;fine",
        "id\ttext\n007\tZoë, late\n2\tfine\n",
        "id|text\n007|Zoë, late\n2|fine\n",
        'id , text \n007, "Zoë, late"\n2, fine \n',
        '\n\nid,text,\n\n007,"Zoë, late",\n  \n2,fine,\n,,\n',
        'id,text\n"007" ,"Zoë, late" \n2,"fine" ',
        'id,text\n007,"Zoë, late"\n\ufeffid,text\n2,fine\nid,text\n',
        "sep=;\nid;text\n007;Zoë, late\n2;fine\n",
        "Tickets of March\n" + BODY,
        "Tickets of March,\n,\n" + BODY,
        "Tickets, March 2024\nid;text\n007;Zoë, late\n2;fine\n",
        "# Exported\n# by the help desk\n# in March\n# of 2024\n" + BODY,
        "Tickets\nMarch\nHelp desk\nDraft\n\nid;text\n007;Zoë, late\n2;fine\n",
        '{"id": "007", "text": "Zoë, late"}\r\n \n{"id": "2",\n "text": "fine"}',
        '\ufeff[{"id": "007", "text": "Zoë, late"}, {"id": "2", "text": "fine"}]',
    ],
)
def test_every_way_to_save_a_table_gives_the_same_rows(read, content):
    assert read(content) == ROWS


@pytest.mark.parametrize("title", ["Tickets, by topic", "Exported:,today", "Tickets,March 2024"])
def test_a_title_as_wide_as_the_table_is_ambiguous(read, title):
    content = f"{title}\n\nid,text\nT-1,fine\n"
    with pytest.raises(Refusal, match=r"could be line 1 .* or line 3") as refused:
        read(content)
    assert refused.value.code == "AMBIGUOUS_ROWS"
    assert read(content, header=3) == [{"id": "T-1", "text": "fine"}]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("", []),
        ("id,text\n", []),
        ("id;amount\n1;2,5\n2;3,5\n", [{"id": "1", "amount": "2,5"}, {"id": "2", "amount": "3,5"}]),
        ("text\none; two\n\nthree\nfour\n", [{"text": "one; two"}, {"text": "three"}, {"text": "four"}]),
        (",a\n0,x\n1,y\n", [{"column1": "0", "a": "x"}, {"column1": "1", "a": "y"}]),
        ("a;b;c\n1\n2\n", [{"a": "1", "b": "", "c": ""}, {"a": "2", "b": "", "c": ""}]),
        ('a,b\nx,"  if y:\r\n    z"\n', [{"a": "x", "b": "  if y:\n    z"}]),
        ('a\tb\nx\t"Hi" she said\n', [{"a": "x", "b": '"Hi" she said'}]),
        pytest.param("a,b\nx," + "y" * 200_000, [{"a": "x", "b": "y" * 200_000}], id="long cell"),
        ('{"id": 12345678901234567890, "t": "a\u2028b"}', [{"id": "12345678901234567890", "t": "a\u2028b"}]),
    ],
)
def test_values_stay_as_they_were_written(read, content, rows):
    assert read(content) == rows


@pytest.mark.parametrize(
    ("content", "cause", "options", "rows"),
    [
        ("a,b;c\nx,y;z\n", "',' or ';'", {"delimiter": ";"}, [{"a,b": "x,y", "c": "z"}]),
        ("1,x\n", "starts with a number", {"columns": ("n", "t")}, [{"n": "1", "t": "x"}]),
        ("a,a\nx,y\n", "2 columns named 'a'", {"header": 1, "columns": ("a", "b")}, [{"a": "x", "b": "y"}]),
        ("G,,H\na,b,c\nx,y,z\n", "line 1 .* or line 2", {"header": 2}, [{"a": "x", "b": "y", "c": "z"}]),
        ("a,n\nx,1\n\nMade today\nDraft\n", "line 4 may be .* a note", {"end": 3}, [{"a": "x", "n": "1"}]),
        ("a,n\nx,1\nTotal,1\n", "line 3 may be a total", {"end": 2}, [{"a": "x", "n": "1"}]),
        (
            "t\nHi, you\nSo, no\n",
            "line 1 .* or line 2",
            {"delimiter": "\t"},
            [{"t": "Hi, you"}, {"t": "So, no"}],
        ),
        ("a,b\nx,y\nx,ë\n".encode("cp1252"), "line 3, is not utf-8", {"encoding": "cp1252"}, None),
        ("a\tb\nx\ty\nx\të\n".encode("utf-16"), "'utf-16'", {"encoding": "utf-16"}, None),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(read, content, cause, options, rows):
    with pytest.raises(Refusal, match=cause):
        read(content)
    assert read(content, **options) == (rows or [{"a": "x", "b": "y"}, {"a": "x", "b": "ë"}])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('a,b\nx,y\nx,"open\nx,y\n', "line 3, has a quote"),
        ("a,b\nx,y\nx,y,z\nx,y\n", "line 3, has 3 cells"),
        ('{"a": 1}\n\n{"a": 2,}\n', "line 3, is not valid JSON"),
        ('{"a": NaN}', "line 1, is not valid JSON"),
        (b"PK\x03\x04...", "Save it as CSV"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(read, content, cause):
    with pytest.raises(Refusal, match=cause) as refused:
        read(content)
    assert refused.value.code == "BAD_ROWS"


def test_whatever_a_csv_writer_wrote_is_read_back(read):
    dice = random.Random(1)
    pieces = ["a", "b c", ",", ";", '"', "\n", "|", "\t", "é", "1", "2,5"]
    for _ in range(200):
        names = [f"name{at}" for at in range(dice.randint(2, 5))]
        rows = [
            {name: "x" + "".join(dice.choices(pieces, k=dice.randint(0, 4))) + "y" for name in names}
            for _ in range(dice.randint(1, 8))
        ]
        text = io.StringIO()
        writer = csv.DictWriter(text, names, delimiter=dice.choice(",;\t"))
        writer.writeheader()
        writer.writerows(rows)
        assert read(text.getvalue()) == rows, text.getvalue()


def test_a_space_after_a_quote_inside_a_cell_is_kept(read):
    assert read('a,b\n"say ""hi"" , then go","x" \n') == [{"a": 'say "hi" , then go', "b": "x"}]
