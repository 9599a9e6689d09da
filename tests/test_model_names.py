"""The docs, help, messages and the page name only models that their providers still serve."""

import re
import subprocess

import pytest
from pydantic_ai.models import known_model_names
from pydantic_ai.providers import infer_provider_class

from support.command import REPOSITORY

PROVIDERS = {"claude": "anthropic", "gpt": "openai", "deepseek": "deepseek"}
NAME = re.compile(r"(?<![\w/@.-])(claude|gpt|deepseek)-[a-z0-9]+(?:[.-][a-z0-9]+)*")
# Products, and open weights, which nobody can retire.
NOT_HOSTED_MODELS = re.compile(r"claude-(code|plugin|agent|desktop)|deepseek-(ai|harness|r1)")
# They have old models' limits and caching rules, for those who still reach one through a gateway.
EXEMPT = ("tests/", "agents/model/options.py", "agents/model/caching/rules.py")


def gone(text):
    def is_gone(family, name):
        provider = PROVIDERS[family]
        if provider == "deepseek":  # pydantic-ai has no dates for these, and drops the names instead.
            return f"deepseek:{name}" not in known_model_names()
        return "deprecation" in (infer_provider_class(provider).model_profile(name) or {})

    named = {(found[1], found[0]) for found in NAME.finditer(text) if not NOT_HOSTED_MODELS.match(found[0])}
    return sorted(name for family, name in named if is_gone(family, name))


def test_no_file_names_a_deprecated_or_retired_model():
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=REPOSITORY, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("This is not a git checkout.")
    files = [name for name in listed.stdout.split("\0") if name and not name.startswith(EXEMPT)]
    assert "README.md" in files
    found = {name: gone((REPOSITORY / name).read_text(errors="replace")) for name in files}
    assert {name: models for name, models in found.items() if models} == {}


def test_the_search_finds_retired_models():
    text = "anthropic:claude-sonnet-4-5, `deepseek-chat`, openai:gpt-4-0314 or anthropic:claude-sonnet-5-5."
    assert gone(text) == ["claude-sonnet-4-5", "deepseek-chat", "gpt-4-0314"]
