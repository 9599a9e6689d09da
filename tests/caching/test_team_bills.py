"""What a whole team is billed by a provider with a prompt cache."""

import json
from dataclasses import replace

from support.agents import PATIENCE
from support.billing_server import CACHING_MODELS, PATIENT
from support.team_model import TeamModel, deliverable


def as_chat(request):
    """An Anthropic request with its messages in the form that `TeamModel` reads."""
    messages = []
    for message in request.body["messages"]:
        blocks = message["content"]
        if message["role"] == "assistant":
            calls = [
                {"id": each["id"], "function": {"name": each["name"], "arguments": json.dumps(each["input"])}}
                for each in blocks
                if each["type"] == "tool_use"
            ]
            messages.append({"role": "assistant", "tool_calls": calls})
            continue
        for each in blocks:
            if each["type"] == "text":
                messages.append({"role": "user", "content": each["text"]})
            else:
                text = "".join(part["text"] for part in each["content"])
                messages.append({"role": "tool", "tool_call_id": each["tool_use_id"], "content": text})
    return replace(request, body={"messages": messages})


def test_a_team_writes_each_roles_instructions_once(host, provider):
    model = TeamModel([deliverable(f"w{n}") for n in range(3)])
    server = provider(lambda request: model(as_chat(request)))
    runtime = host(default_agent=None, model=CACHING_MODELS["anthropic"], **PATIENT)
    team = runtime.start_team("Make it.", permissions="write", allow=["test *"])
    assert team.wait(PATIENCE).status == "completed"
    roles = {"lead", "member", "leaf"}
    assert sum(not charge.cache_read for charge in server.charges) == len(roles)
    assert server.bill / server.ideal < 1.2
