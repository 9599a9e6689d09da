"""The POST routes. Each acts as the user."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta
from msgspec.structs import asdict

from ...protocol import control as c
from ...protocol.base import Json, Permission
from ...protocol.errors import Refusal
from ...protocol.settings import Count
from ..api.host_api import resume_request, terms_of
from ..launch.limits import refuse_unraised
from .context import WebContext
from .http import Body

Text: TypeAlias = Annotated[str, Meta(pattern=r"\S")]
Done: TypeAlias = dict[str, Any]


class Limits(Body, frozen=True):
    max_agents: Count | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    max_cost: Annotated[float, Meta(gt=0, le=1e12)] | None = None


class TermsBody(Limits, frozen=True):
    model: Text | None = None
    permissions: Permission | None = None
    allow: tuple[Text, ...] | None = None
    key: Text | None = None


class StartRunBody(TermsBody, frozen=True, kw_only=True):
    name: Text
    args: Json = None
    batch: bool | None = None


class StartTeamBody(TermsBody, frozen=True, kw_only=True):
    goal: Text
    checks: tuple[Text | tuple[str, ...], ...] | None = None
    isolated: bool | None = None


class ResumeBody(Limits, frozen=True):
    script: Literal["stored", "edited"] | None = None
    """Which version of the script to resume with, if its file has changed."""


class ForkBody(ResumeBody, frozen=True):
    before: Text | None = None
    model: Text | None = None
    key: Text | None = None


class Say(Body, frozen=True):
    text: Text
    key: Text | None = None


class Instruct(Say, frozen=True):
    to: Text = "lead"


class Continue(Say, frozen=True, kw_only=True):
    work_id: Text


class InterruptBody(Body, frozen=True):
    scope: Literal["turn", "attempt", "work", "members", "team"]
    work_id: Text | None = None
    member: Text | None = None


class OfMember(Body, frozen=True):
    member: Text
    action: Literal["pause", "resume", "stop"]


class Answer(Body, frozen=True):
    value: Json
    typed: bool = False
    """Whether `value` is raw text from a person, to be parsed into the type that the question expects."""


def start_run(context: WebContext, body: StartRunBody) -> Done:
    given = asdict(body)
    return {"runId": context.host.start(given.pop("name"), **_with_defaults(context, given)).id}


def start_team(context: WebContext, body: StartTeamBody) -> Done:
    given = asdict(body)
    return {"runId": context.host.start_team(given.pop("goal"), **_with_defaults(context, given)).id}


def _with_defaults(context: WebContext, given: dict[str, Any]) -> dict[str, Any]:
    # Whoever starts it from here can answer its questions here.
    return given | {"workspace": context.workspace, "attended": True}


def pause(context: WebContext, run_id: str, _: Body) -> Done:
    return _accepted(context.host.get(run_id).pause(), "It is not running, so it cannot be paused.")


def stop(context: WebContext, run_id: str, _: Body) -> Done:
    return _accepted(context.host.get(run_id).stop(), "It has ended already.")


def resume(context: WebContext, run_id: str, body: ResumeBody) -> c.Resumed:
    limits = asdict(body)
    which = limits.pop("script")
    refuse_unraised(context.reader, run_id, limits)
    script = _edited_script(context, run_id, which)
    resumed: c.Resumed = context.host.request(
        resume_request(run_id, script, which == "stored", (), terms_of(attended=True, **limits))
    )
    _accepted(resumed.how != "complete", "It has completed, and nothing is left to do.")
    return resumed


def fork(context: WebContext, run_id: str, body: ForkBody) -> Done:
    given = asdict(body)
    which = given.pop("script")
    script = _edited_script(context, run_id, which)
    return {
        "runId": context.host.fork(run_id, script=script, stored=which == "stored", attended=True, **given).id
    }


def _edited_script(context: WebContext, run_id: str, which: str | None) -> str | None:
    return context.reader.launch(run_id).source.path if which == "edited" else None


def send(context: WebContext, run_id: str, task: str, body: Say) -> Done:
    return _accepted(
        context.host.get(run_id).send(task, body.text, key=body.key),
        "The task is not running, or takes no messages.",
    )


def instruct(context: WebContext, run_id: str, body: Instruct) -> Done:
    return _delivered(context, run_id, context.host.get(run_id).instruct(body.text, body.to, key=body.key))


def continue_work(context: WebContext, run_id: str, body: Continue) -> Done:
    return _delivered(
        context, run_id, context.host.get(run_id).continue_work(body.work_id, body.text, key=body.key)
    )


def interrupt(context: WebContext, run_id: str, body: InterruptBody) -> Done:
    return context.host.get(run_id).interrupt(body.scope, body.work_id, member=body.member)


def steer_member(context: WebContext, run_id: str, body: OfMember) -> Done:
    team = context.host.get(run_id)
    return {"pause": team.pause_member, "resume": team.resume_member, "stop": team.stop_member}[body.action](
        body.member
    )


def answer(context: WebContext, id: str, body: Answer) -> Done:
    return {"runId": context.host.request(c.AnswerQuestion(id, body.value, body.typed))}


def _delivered(context: WebContext, run_id: str, done: Done) -> Done:
    if (status := context.reader.brief(run_id).status) == "running":
        return done
    return done | {
        "warnings": [*done.get("warnings", ()), f"The team is {status}: resume it to have this read."],
        "heldBy": {"runId": run_id, "status": status},
    }


def _accepted(accepted: bool, otherwise: str) -> Done:
    if not accepted:
        raise Refusal("NOT_APPLICABLE", otherwise)
    return {"ok": True}
