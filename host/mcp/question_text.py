"""A run's questions, in the words that the person is shown."""

from textwrap import indent

from msgspec import UNSET
from msgspec.structs import asdict

from ...protocol.launch import Launch
from ...protocol.questions import Question
from ...protocol.values import as_text


def wording(question: Question, launch: Launch, currency: str) -> str:
    """The question in full. Model-written text is indented, so that it cannot pose as Callboard's."""
    if question.kind == "run":
        return "\n".join(_of_run(question, launch, currency))
    details = (question.arguments or {}) if question.schema is None else {"JSON that fits": question.schema}
    lines = [f"Callboard's {launch.run_id} asks ({question.id}):", _quoted(question.text)]
    lines += [_quoted(question.deadline_text)] if question.deadline_text else []
    return "\n".join([*lines, *(_quoted(f"{name}: {as_text(value)}") for name, value in details.items())])


def _of_run(question: Question, launch: Launch, currency: str) -> list[str]:
    options = launch.options
    limits = [
        f"{options.max_agents:,} agents",
        "no limit on tokens" if options.max_tokens is None else f"{options.max_tokens:,} tokens",
        "no limit on cost" if options.max_cost is None else f"{options.max_cost:g} {currency}",
    ]
    lines = [
        f"Let Callboard start this {'team' if launch.cast else 'workflow'}? ({question.id})",
        f"Workspace: {launch.workspace}",
        f"Model: {options.default_agent or options.model or 'none'}, unless it names others below",
        f"Permissions: {options.permissions}",
        f"Allowed commands: {', '.join(map(repr, options.allow)) or 'none'}",
        *(["The web: agents may fetch pages and search"] if options.web else []),
        f"Limits: {', '.join(limits)}",
    ]
    if launch.source.form == "python":
        lines.append("This is Python. It runs outside the sandbox, with all of your own authority.")
        lines.append(_quoted(question.text))
    if launch.cast:
        if roles := [f"{role}: {name}" for role, name in asdict(launch.cast).items() if name]:
            lines += ["Roles:", _quoted("\n".join(roles))]
        return [*lines, "Goal:", _quoted(launch.source.text)]
    lines += ["Name:", _quoted(f"{launch.source.name} ({launch.source.file})")]
    if launch.args is not UNSET:
        lines += ["Args:", _quoted(as_text(launch.args))]
    return [*lines, "Source:", _quoted(launch.source.text)]


def _quoted(text: str) -> str:
    return indent(text, "| ", lambda _: True)
