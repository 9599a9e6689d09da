"""Finds the commands that a shell command line would run, as far as its text shows them."""

import os
import re
from collections.abc import Iterator, Sequence

_ASSIGNMENT = re.compile(r"\w+\+?=")
_KEYWORDS = frozenset({"!", "{", "if", "then", "elif", "else", "while", "until", "do", "coproc"})
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
_WRAPPERS = frozenset(
    {
        *("builtin", "busybox", "command", "doas", "env", "exec", "ionice", "nice", "noglob", "nohup"),
        *("setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs"),
    }
)
_REDIRECTION = re.compile(r"&>>?|<<<|<<-?|[<>]&|>[>|]?|<>?")
_ORDINARY = re.compile(r"""[^\s;&|()<>`$'"\\]+""")
_ANSI_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)


def commands_in(line: str) -> Iterator[Sequence[str]]:
    """Give the words of each subcommand, wrapped command, substitution and `bash -c` script.

    Raises `RecursionError` if they are nested too deeply.
    """
    scanner = _Scanner(line)
    scanner.commands_until("")
    for words in scanner.found:
        yield from unwrapped(words)


def unwrapped(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield a command, and each command that it wraps, as `sudo`, `xargs` or `sh -c` do."""
    starts = {0}
    for at, word in enumerate(words):
        if at not in starts:
            continue
        program, rest = os.path.basename(word), words[at + 1 :]
        yield (word, *rest)
        yield (program, *rest)
        if word in _KEYWORDS or _ASSIGNMENT.match(word):
            starts.add(at + 1)
        elif word == "function":
            starts.add(at + 2)
        elif program == "eval":
            yield from commands_in(" ".join(rest))
        elif program in _SHELLS:
            flag = next(
                (n for n, each in enumerate(rest) if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", each)), None
            )
            for script in () if flag is None else rest[flag + 1 :]:
                yield from commands_in(script)
        elif program == "find":
            starts.update(n for n, each in enumerate(rest, at + 2) if each in ("-exec", "-execdir", "-ok"))
        elif program in _WRAPPERS and not (program == "command" and rest[:1] in (["-v"], ["-V"])):
            # The word after an option may be its value or the command, so both are tried.
            for n, each in enumerate(rest, at + 1):
                if not (each.startswith("-") or each[:1].isdigit() or _ASSIGNMENT.match(each)):
                    starts.add(n)
                    if not words[n - 1].startswith("-"):
                        break


class _Scanner:
    """Splits text into simple commands, without their quotes and redirections."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self.found: list[list[str]] = []

    def commands_until(self, closer: str) -> None:
        text = self._text
        words: list[str] = []
        self.found.append(words)
        documents: list[tuple[list[str], str, bool]] = []
        while self._at < len(text):
            char = text[self._at]
            if text.startswith(("<(", ">("), self._at):
                self._at += 2
                self.commands_until(")")
            elif redirection := _REDIRECTION.match(text, self._at):
                self._at = start = redirection.end()
                while text.startswith((" ", "\t"), self._at):
                    self._at += 1
                target = self._word(closer)
                if redirection[0] in ("<<", "<<-"):
                    documents.append((words, target, text[start : self._at].strip() == target))
                elif redirection[0] == "<<<":
                    self._feed(words, target, expands=False)
            elif char in ";&|()\n" or char == closer:
                self._at += 1
                if char == closer:
                    return
                if char == "(":
                    self.commands_until(")")
                while char == "\n" and documents:
                    self._here_document(*documents.pop(0))
                self.found.append(words := [])
            elif char.isspace() or text.startswith("\\\n", self._at):
                self._at += 1 if char.isspace() else 2
            elif char == "#":
                self._at = self._end_of("\n")
            else:
                word = self._word(closer)
                if not (word.isdigit() and text.startswith(("<", ">"), self._at)):
                    words.append(word)

    def _word(self, closer: str) -> str:
        text = self._text
        parts: list[str] = []
        while self._at < len(text):
            char = text[self._at]
            if char.isspace() or char in ";&|()<>" or char == closer:
                break
            if match := _ORDINARY.match(text, self._at) or _ANSI_QUOTED.match(text, self._at):
                parts.append(match[match.lastindex or 0])
                self._at = match.end()
            elif char == "'":
                self._at += 1
                parts.append(text[self._at : (end := self._end_of("'"))])
                self._at = end + 1
            elif char == '"':
                self._at += 1
                parts.append(self._quoted('"'))
            elif char == "\\":
                parts.append(text[self._at + 1 : self._at + 2].strip("\n"))
                self._at += 2
            else:
                parts.append(self._substitution_or_character())
        return "".join(parts)

    def _quoted(self, closer: str) -> str:
        parts: list[str] = []
        while self._at < len(self._text) and self._text[self._at] != closer:
            if (pair := self._text[self._at : self._at + 2]) in ('\\"', "\\$", "\\`", "\\\\", "\\\n"):
                parts.append(pair[1].strip("\n"))
                self._at += 2
            else:
                parts.append(self._substitution_or_character())
        self._at += 1
        return "".join(parts)

    def _substitution_or_character(self) -> str:
        for opener, closer in (("$(", ")"), ("`", "`")):
            if self._text.startswith(opener, self._at):
                self._at += len(opener)
                self.commands_until(closer)
                return "$_"
        self._at += 1
        return self._text[self._at - 1]

    def _here_document(self, words: list[str], delimiter: str, expands: bool) -> None:
        end = re.compile(rf"^\t*{re.escape(delimiter)}$", re.MULTILINE).search(self._text, self._at)
        # With no closing delimiter, `<<` may be an arithmetic shift, so the rest is read as commands.
        if end:
            self._feed(words, self._text[self._at : end.start()], expands=expands)
            self._at = end.end()

    def _feed(self, words: list[str], text: str, *, expands: bool) -> None:
        """Scan a here-document: as commands if it feeds a shell, and otherwise only for substitutions."""
        inner = _Scanner(text)
        if any(os.path.basename(word) in _SHELLS for word in words):
            inner.commands_until("")
        elif expands:
            inner._quoted("")
        self.found += inner.found

    def _end_of(self, char: str) -> int:
        end = self._text.find(char, self._at)
        return len(self._text) if end < 0 else end
