"""`localeCompare` and `toLocaleString`."""

import json
import shutil
import subprocess

import pytest

from support.script_driver import run

SURVEY = r"""
const words = ["", " ", "a b", "a\u200bb", ...`a A b B ab aB Ab á Á à â ä å ã é e\u0301 E è
    résumé resume Resume côte coté cote ñ n o ø Ø ö ß ss SS st æ ae af œ ł l m ç č z Z a1 a2 a10 A2 a02 a2b
    1 9 10 007 1.5 1.10 a_b a-b a.b a/b ﬁ fi α Ω я Я 中 😀 € £ – “ ” ‘ ’`.split(/\s+/)]
for (let code = 33; code < 127; code++) if (!/[a-z\d]/i.test(String.fromCharCode(code)))
    words.push(String.fromCharCode(code))
const orders = [undefined, {numeric: true},
    ...["base", "accent", "case"].map(sensitivity => ({sensitivity}))]
const numbers = [0, -0, 1, 999.9995, 1000, -1234567.891, 1.005, 2.5, 1e21, 1e-7, -1e-4, NaN, -Infinity,
    10n ** 22n]
const formats = [undefined,
    {maximumFractionDigits: 0}, {maximumFractionDigits: 2}, {minimumFractionDigits: 5},
    {minimumFractionDigits: 1, maximumFractionDigits: 2}, {useGrouping: false}, {minimumIntegerDigits: 2},
    {style: "percent"}, {style: "currency", currency: "USD"}, {style: "currency", currency: "JPY"},
    {minimumFractionDigits: 3, maximumFractionDigits: 1}, {maximumFractionDigits: -1}]
const attempt = f => { try { return f() } catch (error) { return error.name } }
return [
    ...orders.flatMap(o => words.map(a => [a, o ?? null,
        words.filter(b => a.localeCompare(b, "en-US", o) === 0),
        words.filter(b => a.localeCompare(b, "en-US", o) < 0).length])),
    ...formats.map(o => numbers.map(n => attempt(() => n.toLocaleString("en-US", o)))),
]
"""


def test_text_sorts_and_numbers_read_as_in_en_us() -> None:
    done = run("""return [
        ['b', 'a', 'C', 'á', 'A'].sort((a, b) => a.localeCompare(b)),
        ['a10', 'a2'].sort((a, b) => a.localeCompare(b, undefined, {numeric: true})),
        (1234567.8915).toLocaleString()]""")
    assert done.value == [["a", "A", "á", "b", "C"], ["a2", "a10"], "1,234,567.892"]


@pytest.mark.skipif(shutil.which("node") is None, reason="needs node")
def test_both_agree_with_node() -> None:
    program = f"console.log(JSON.stringify((() => {{{SURVEY}}})()))"
    node = subprocess.run(["node", "-e", program], capture_output=True, check=True)
    pairs = zip(run(SURVEY).value, json.loads(node.stdout), strict=True)
    assert [(ours, theirs) for ours, theirs in pairs if ours != theirs] == []
