"""The notice that a provider has retired a model, or will. The dates are pydantic-ai's."""

from datetime import UTC, datetime

from pydantic_ai.models import Model


def deprecation_notice(name: str, model: Model) -> str | None:
    if (deprecation := model.profile.get("deprecation")) is None:
        return None
    if (day := deprecation.retirement_date) is None:
        notice = f"{name} is deprecated."
    elif day <= datetime.now(UTC).date():
        notice = f"{name} was retired on {day}."
    else:
        notice = f"{name} is deprecated, and will be retired on {day}."
    if deprecation.rerouted_to:
        notice += f" Once it is retired, {deprecation.rerouted_to} answers in its place."
    if deprecation.replacement:
        notice += f" Use {name.partition(':')[0]}:{deprecation.replacement} instead."
    return f"{notice} See {deprecation.source_url}"
