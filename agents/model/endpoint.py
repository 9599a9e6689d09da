"""Where a model is served, in a form that a message can show without giving away a credential."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from pydantic_ai.models import Model

_LOOKS_LIKE_A_KEY = r"\bsk-[\w*.-]{6,}"


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Without a user, password or query."""
    key_variable: str | None
    secrets: tuple[str, ...] = field(repr=False)

    @staticmethod
    def of(model: Model) -> "Endpoint":
        parts = urlsplit(model.base_url or "")
        login, _, host = parts.netloc.rpartition("@")
        password = login.partition(":")[2] or login
        variables = model.provider.credential_env_vars if model.provider else ()
        keys = {name: key for name in variables if (key := os.environ.get(name))}
        secrets = (*keys.values(), password, unquote(password), parts.query)
        return Endpoint(
            url=parts._replace(netloc=host, query="", fragment="").geturl().rstrip("/"),
            key_variable=next(iter(keys or variables), None),
            secrets=tuple(secret for secret in secrets if secret),
        )

    def redact(self, text: str) -> str:
        """Hide credentials in text from a server or a library, either of which may quote a key."""
        # A local server's key may be "x", which must not be struck out of every word.
        patterns = [re.escape(s) if len(s) >= 8 else rf"(?<!\w){re.escape(s)}(?!\w)" for s in self.secrets]
        return re.sub("|".join([*patterns, _LOOKS_LIKE_A_KEY]), "[hidden]", text)
