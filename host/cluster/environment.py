"""Which of the host's environment variables a worker gets, and how it takes them up."""

import os
import re

from ...protocol.cluster.messages import Welcome
from ...protocol.provider_keys import is_key_variable, learn_keys, learn_named_keys
from ...protocol.settings import Settings

_ADDRESS = re.compile(
    r"""\w+_(BASE_URL|API_BASE|ENDPOINT) | AWS_ENDPOINT_URL(_BEDROCK\w*)?
    | COPILOT_API_URL | HEROKU_INFERENCE_URL | SNOWFLAKE_ACCOUNT""",
    re.VERBOSE | re.ASCII,
)
_PROVIDER_OPTION = re.compile(
    r"""(ANTHROPIC|AZURE_OPENAI|OLLAMA|OPENAI|OPENROUTER|PYDANTIC_AI)_\w+ | \w+_API_VERSION
    | AWS_((DEFAULT_)?REGION|(CONNECT|READ)_TIMEOUT) | GOOGLE_CLOUD_(PROJECT|LOCATION)
    | CLOUDFLARE_ACCOUNT_ID | GITHUB_COPILOT_INTEGRATION_ID""",
    re.VERBOSE | re.ASCII,
)


def environment_for_worker(settings: Settings, shares_disk: bool) -> dict[str, str]:
    """On another machine, paths, toolchains and proxies are that machine's own."""
    return {
        name: value
        for name, value in os.environ.copy().items()
        if not name.startswith("RAY_")
        and _is_text(name + value)
        and (shares_disk or name in settings.commands.pass_env or _is_for_providers(name))
    }


def adopt_environment(welcome: Welcome) -> None:
    """Variables that are set after a process has started are not in its /proc/PID/environ."""
    # The host's names come first, so that a key has the same placeholder everywhere.
    learn_named_keys(welcome.hidden)
    learn_keys(os.environ)
    # On the host's machine, commands get the host's environment, and nothing that Ray has added.
    whole = welcome.shares_disk and bool(welcome.environment)
    for name, value in os.environ.copy().items():
        # The host's keys must go only to the host's servers.
        if _ADDRESS.fullmatch(name) or (whole and _is_text(name + value)):
            del os.environ[name]
    os.environ.update(welcome.environment)


def _is_for_providers(name: str) -> bool:
    return bool(is_key_variable(name) or _ADDRESS.fullmatch(name) or _PROVIDER_OPTION.fullmatch(name))


def _is_text(value: str) -> bool:
    """False for bytes that are not UTF-8, which JSON cannot carry."""
    return value.encode(errors="replace").decode() == value
