"""Tells from a command's outcome whether it lacked the network or a credential that we keep from it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ...protocol.abilities.lack import Lack
from ...protocol.turns import Access
from ..files.shell_words import commands_in
from .confinement import environment_for, find_bubblewrap

NO_NETWORK = Lack(
    "network",
    "Commands had no network, not even to servers that run on this machine outside their sandbox.",
    "commands.network = true in callboard.toml would allow it.",
)

_END_CHARS = 20_000
_OFFLINE = re.compile(
    r"network is unreachable|failure in name resolution"
    r"|(?:could(?: not|n't)|unable to) resolve (?:host|proxy)"
    r"|name or service not known|(?:getaddrinfo|connect|code) (?:EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b"
    r"|UnknownHostException"
    r"|dial (?:tcp|udp):? lookup|failed to lookup address|temporary failure resolving"
    r"|error connecting to [\w.-]*github|cannot connect to proxy",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"connection refused|(?:connect |code |\[)ECONNREFUSED\b|could(?: not|n't) connect to server",
    re.IGNORECASE,
)
_ONLY_QUOTES = re.compile(
    r"[\s>]*(?:[\u2713-\u2716\u221a\u00d7\u25cf]|(?:not )?ok \d|\d+ \||(?:raise|throw|def|with|assert|#) "
    r"|Expected|Received|E +(?:assert\b|[-+?] )|[\w.]+ = )"
    r"|.*(?:\bPASSED\b|AssertionError|NameError|ReferenceError|side_effect|undefined: )"
)
"""A test's title, a line of source, a failed comparison or an undefined name. Its words are not the cause."""
_HIDES_EXIT_CODE = re.compile(r"[|;\n]")
_CANNOT_CONNECT = {"curl": (5, 6, 7), "wget": (4,)}
"""The exit codes, which are all that `curl -s` and `wget -q` tell."""
_REMOTE_URL = re.compile(r"https?://(?!localhost\b|[\w.-]*\.localhost\b|127\.|0\.0\.0\.0|\[::1?\])[\w\[]")
_STARTS_A_JOB = re.compile(r"(?<![&>|])&(?![&>])")

_LOGINS = (
    ("gh", r"gh auth login|set the GH_TOKEN environment", ("GH_TOKEN", "GITHUB_TOKEN")),
    ("aws", r"Unable to locate credentials", ("AWS_ACCESS_KEY_ID", "AWS_PROFILE")),
    ("git", r"could not read (?:Username|Password) for", ("GH_TOKEN", "GITHUB_TOKEN")),
    ("ssh", r"Permission denied \(publickey", ("SSH_AUTH_SOCK",)),
)
"""Each program, how it says that it has no login, and the variables of which any one gives it one."""
_TO_PASS = {"aws": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
_CREDENTIAL = re.compile(r"\b[A-Z][A-Z0-9_]{0,60}_(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS)\b")
_UNSET = re.compile(
    r"KeyError|\b(?:not (?:set|defined)|unset|unbound|undefined|missing|(?:is|are) required|must be set)\b",
    re.IGNORECASE,
)
# PRIMARY_KEY and END_TOKEN are no credentials, so most names need more evidence.
_SURELY_SECRET = re.compile(r"_(?:(?:API|ACCESS|AUTH|SECRET)_(?:KEY|TOKEN)|SECRET|PASSWORD|CREDENTIALS)$")
_OF_ENVIRONMENT = re.compile(r"\b(?:(?:un)?set|unbound|env|environment)\b", re.IGNORECASE)


def lacks_of(
    line: str,
    exit_code: int | None,
    stdout: str,
    stderr: str,
    access: Access,
    env: Mapping[str, str] | None = None,
    serving: bool = False,
) -> tuple[Lack, ...]:
    """What the command `line` lacked. This blocks.

    `serving` says that the task has started commands of its own, which may be what refused a connection.
    """
    # A pipe hides the exit code. But what a command that succeeds prints, as `cat` does, is no error.
    failed = exit_code not in (0, None)
    if exit_code == 0 and not _HIDES_EXIT_CODE.search(line):
        return ()
    printed = f"{stdout[-_END_CHARS:] if failed or '2>&1' in line else ''}\n{stderr[-_END_CHARS:]}"
    said = "\n".join(each for each in printed.splitlines() if not _ONLY_QUOTES.match(each))
    given = environment_for(access, env or {})
    login = next(_logins_wanted(said, given, access), None)
    variable = None if login or not failed else next(_variables_wanted(said, given, access), None)
    own_server = serving or bool(_STARTS_A_JOB.search(line))
    downloads = list(_downloads(line))
    refused = _REFUSED.search(said) or any(exit_code in _CANNOT_CONNECT[name] for name, _ in downloads)
    # A login is of no use without the network, so the user hears of both at once.
    online = login or _OFFLINE.search(said) or any(remote for _, remote in downloads)
    cut_off = (
        (online or (refused and not own_server))
        and not access.commands.network
        and find_bubblewrap(access.commands)[0]
    )
    return tuple(filter(None, (login, variable, NO_NETWORK if cut_off else None)))


def _downloads(line: str) -> Iterator[tuple[str, bool]]:
    """Each use of curl or wget, and whether it names another machine."""
    if any(name in line for name in _CANNOT_CONNECT):
        with suppress(RecursionError):
            for program, *words in commands_in(line):
                if program in _CANNOT_CONNECT:
                    urls = [word for word in words if word.startswith(("http://", "https://"))]
                    yield program, bool(urls) and all(map(_REMOTE_URL.match, urls))


def _logins_wanted(said: str, given: Mapping[str, str], access: Access) -> Iterator[Lack]:
    for program, sign, variables in _LOGINS:
        if re.search(sign, said) and not any(given.get(name) for name in variables):
            names = _TO_PASS.get(program) or [next((n for n in variables if n in os.environ), variables[0])]
            remedy = _to_pass(access, *names)
            if program == "git":
                remedy = f"With gh as git's credential helper, {remedy}"
            yield Lack("credential", f"{program} had no login, as commands are given no credentials.", remedy)


def _variables_wanted(said: str, given: Mapping[str, str], access: Access) -> Iterator[Lack]:
    for line in filter(_UNSET.search, said.splitlines()):
        for name in _CREDENTIAL.findall(line):
            secret = name in os.environ or _SURELY_SECRET.search(name) or _OF_ENVIRONMENT.search(line)
            if secret and name not in given:
                yield Lack("credential", f"Commands were not given {name}.", _to_pass(access, name))


def _to_pass(access: Access, *names: str) -> str:
    if set(names) <= set(access.commands.pass_env):
        return f"commands.pass_env lists {' and '.join(names)}, but Callboard was started with no such value."
    listed = ", ".join(f'"{name}"' for name in names)
    return f"commands.pass_env = [{listed}] in callboard.toml would pass yours on."
