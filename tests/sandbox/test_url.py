"""`URL` and `URLSearchParams`. Each expected value is what Node 20 gives."""

from support.script_driver import run

PARSED = [
    (
        "HTTPS://User:p w@Example.COM:443/a/./b/../c d?q=é '#f g",
        None,
        "https://User:p%20w@example.com/a/c%20d?q=%C3%A9%20%27#f%20g",
    ),
    ("  http://a.te\tst\\x\\%2e%2E/y ", None, "http://a.test/y"),
    ("http:a.test:0080", None, "http://a.test/"),
    ("../x?y", "https://a.test/b/c/d?q#f", "https://a.test/b/x?y"),
    ("?n", "https://a.test/b?q#f", "https://a.test/b?n"),
    ("#g", "https://a.test/b?q#f", "https://a.test/b?q#g"),
    ("", "https://a.test/b?q#f", "https://a.test/b?q"),
    ("//b.test/x", "https://a.test/", "https://b.test/x"),
    ("/x", "https://u@a.test:8/b/c", "https://u@a.test:8/x"),
    ("http:x", "http://a.test/b/c", "http://a.test/b/x"),
    ("https://bücher.test/例", None, "https://xn--bcher-kva.test/%E4%BE%8B"),
    ("https://例え.テスト", None, "https://xn--r8jz45g.xn--zckzah/"),
    ("http://0xc0.0.513/", None, "http://192.0.2.1/"),
    ("http://[2001:DB8:0:0:1:0:0:1]:81/", None, "http://[2001:db8::1:0:0:1]:81/"),
    ("http://[::ffff:192.0.2.1]", None, "http://[::ffff:c000:201]/"),
    ("file:///C|/a/../../b", None, "file:///C:/b"),
    ("file://localhost/tmp/a b", None, "file:///tmp/a%20b"),
    ("git+ssh://git@Host.test/a/b.git", None, "git+ssh://git@Host.test/a/b.git"),
    ("mailto:a@b.test?subject=a b", None, "mailto:a@b.test?subject=a%20b"),
    ("data:text/plain,a b", None, "data:text/plain,a b"),
    ("foo:/.//x", None, "foo:/.//x"),
    ("a.test/x", None, None),
    ("http://", None, None),
    ("http://a b/", None, None),
    ("http://a.test:65536", None, None),
    ("http://192.0.2.256", None, None),
    ("http://[1:2]", None, None),
    ("x", "mailto:a", None),
    ("http://a.test", "bad", None),
]

PRELUDE = """
const full = () => new URL('https://u:p@a.test:8443/b/c?q=1#f')
const changed = fields => Object.assign(full(), fields).href
"""

EVALUATED = [
    (
        "(u => [u.origin, u.protocol, u.username, u.password, u.host, u.hostname].join())(full())",
        "https://a.test:8443,https:,u,p,a.test:8443,a.test",
    ),
    ("(u => [u.port, u.pathname, u.search, u.hash].join())(full())", "8443,/b/c,?q=1,#f"),
    ("changed({protocol: 'http', port: '80', username: 'a@', password: ''})", "http://a%40@a.test/b/c?q=1#f"),
    (
        "changed({host: 'b.test:1', pathname: 'x y/../z?', search: '', hash: 'h'})",
        "https://u:p@b.test:1/z%3F#h",
    ),
    ("changed({hostname: 'a b', port: 'x', protocol: 'foo'})", "https://u:p@a.test:8443/b/c?q=1#f"),
    (
        "(u => (u.searchParams.append('a b', 'é&'), u.href))(full())",
        "https://u:p@a.test:8443/b/c?q=1&a+b=%C3%A9%26#f",
    ),
    ("(u => (u.searchParams.delete('q'), u.href))(full())", "https://u:p@a.test:8443/b/c#f"),
    ("(u => (p => (u.search = 'z=9', p.get('z')))(u.searchParams))(full())", "9"),
    (
        "JSON.stringify([full(), URL.canParse('x'), new URL('data:,').origin])",
        '["https://u:p@a.test:8443/b/c?q=1#f",false,"null"]',
    ),
    (
        "[...new URLSearchParams('?a=1+2&&b&c=%E2%82%AC%zz%FF%E2%82&=d=e')].join('|')",
        "a,1 2|b,|c,€%zz\ufffd\ufffd|,d=e",
    ),
    ('String(new URLSearchParams({a: "*-._~!\'()", b: 2}))', "a=*-._%7E%21%27%28%29&b=2"),
    (
        "(p => (p.set('b', 0), p.sort(), p + ' ' + p.size))(new URLSearchParams('b=1&a=2&b=3&a=1'))",
        "a=2&a=1&b=0 3",
    ),
    (
        "(p => [p.getAll('a'), p.get('x'), p.has('a', '3'), ...p.keys()].join())"
        "(new URLSearchParams([['a', 1], ['a', 2]]))",
        "1,2,,false,a,a",
    ),
]


def test_parsing_and_resolving() -> None:
    script = "return args.map(([url, base]) => [url, base, URL.parse(url, base ?? undefined)])"
    assert [tuple(row) for row in run(script, PARSED).value] == PARSED


def test_parts_setters_and_search_params() -> None:
    script = PRELUDE + "return args.map(([code]) => [code, eval(code)])"
    assert [tuple(row) for row in run(script, EVALUATED).value] == EVALUATED


def test_an_invalid_url_throws_at_the_line_of_the_script() -> None:
    assert run("\nnew URL('nonsense')").error == "audit.js:2:5: TypeError: Invalid URL"


def test_a_script_may_bring_its_own() -> None:
    assert run("globalThis.URL = 1; return [URL, typeof URLSearchParams]").value == [1, "function"]
