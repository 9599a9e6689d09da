"""Checking an answer to a question before it is recorded."""

from ...protocol.base import Json
from ...protocol.errors import BadInput
from ...protocol.questions import Question
from ...protocol.values import parse_json
from ...sandbox.checker.pool import Valid
from ..scripts.loader import ScriptLoader

_YES = ("y", "yes", "true", "approve", "approved", "allow")
_NO = ("n", "no", "false", "deny", "denied", "reject")


def checked_answer(loader: ScriptLoader, question: Question, value: Json, typed: bool) -> Json:
    """Validate an answer. With `typed`, `value` is raw text, which may mean yes, no or JSON."""
    if question.kind != "ask":
        if isinstance(verdict := _yes_or_no(value), bool):
            return verdict
        raise BadInput("BAD_ANSWER", f"{question.id} asks for approval: answer yes or no.")
    if question.schema is None:
        if isinstance(value, str):
            return value
        raise BadInput("BAD_ANSWER", f"{question.id} has no schema, so its answer must be text.")
    problems: list[str] = []
    for reading in _readings(value) if typed else [value]:
        verdict = loader.check(loader.checker.validate(question.schema, "", reading))
        if isinstance(verdict, Valid):
            return verdict.value
        problems.append(verdict.reason)
    raise BadInput(
        "BAD_ANSWER", f"That does not fit the schema of {question.id}, which stays open: {problems[0]}"
    )


def _yes_or_no(value: Json) -> Json:
    word = value.strip().lower() if isinstance(value, str) else None
    return True if word in _YES else False if word in _NO else value


def _readings(text: str) -> list[Json]:
    try:
        return [parse_json(text, "The answer"), text]
    except BadInput:
        return [text, _yes_or_no(text)]
