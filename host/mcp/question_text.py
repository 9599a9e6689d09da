"""A run's questions, in the words that the person is shown."""

from textwrap import indent

from msgspec import UNSET
from msgspec.structs import asdict

from ...protocol.launch import Launch
from ...protocol.questions import Question
from ...protocol.values import as_text


def wording(question: Question, launch: Launch, currency: str) -> str:
    """All that is to be approved is shown. What a model wrote is set in, so that it cannot pass for ours."""
    if question.kind == "run":
        return "\n".join(_of_run(question, launch, currency))
    details = (question.arguments or {}) if question.schema is None else {"JSON that fits": question.schema}
    lines = [f"Callboard's {launch.run_id} asks ({question.id}):", _set_in(question.text)]
    return "\n".join([*lines, *(_set_in(f"{name}: {as_text(value)}") for name, value in details.items())])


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
        f"Limits: {', '.join(limits)}",
    ]
    if launch.source.form == "python":
        lines.append("This is Python. It runs outside the sandbox, with all of your own authority.")
        lines.append(_set_in(question.text))
    if launch.cast:
        if roles := [f"{role}: {name}" for role, name in asdict(launch.cast).items() if name]:
            lines += ["Roles:", _set_in("\n".join(roles))]
        return [*lines, "Goal:", _set_in(launch.source.text)]
    lines += ["Name:", _set_in(f"{launch.source.name} ({launch.source.file})")]
    if launch.args is not UNSET:
        lines += ["Args:", _set_in(as_text(launch.args))]
    return [*lines, "Source:", _set_in(launch.source.text)]


def _set_in(text: str) -> str:
    return indent(text, "| ", lambda _: True)
