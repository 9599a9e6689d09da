import json
import sys
from pathlib import Path

from support.model_server import MODELS, Call
from support.runs import dialect, finish

SERVER = str(Path(__file__).parents[1] / "support" / "odd_mcp_server.py")
TEXT = {"type": "string"}
SCHEMAS = {
    "choice": {
        "anyOf": [{"properties": {"id": TEXT}, "required": ["id"]}, {"$ref": "#/$defs/Url"}],
        "$defs": {"Url": {"properties": {"url": TEXT}, "required": ["url"]}},
    },
    "odata": {
        "properties": {
            "$filter": TEXT,
            "_filter": TEXT,
            "page": {"properties": {"ids[]": {"type": "array"}}},
        },
        "required": ["$filter"],
    },
    "invalid": {"properties": {"a": {"type": "text"}}},
    "dangling": {"properties": {"a": {"$ref": "#/$defs/Gone"}}},
    "endless": {"allOf": [{"$ref": "#"}]},
}


def test_schemas_are_adapted_or_their_tools_left_out_by_name(host, serve):
    call = Call("mcp__s__odata", {"_filter_2": "a", "_filter": "b", "page": {"ids__": [1]}})
    server = serve(lambda request: request.tool_results[0] if request.responses else call)
    schemas = json.dumps({name: {"type": "object"} | schema for name, schema in SCHEMAS.items()})
    mcp = {"s": {"command": sys.executable, "args": [SERVER, schemas], "needs": "read"}}
    done = finish(host(default_agent=None, model=MODELS["openai"], mcp=mcp), dialect("return agent('go')"))
    assert json.loads(done.result) == {"$filter": "a", "_filter": "b", "page": {"ids[]": [1]}}
    choice, odata = (tool["function"] for tool in server.requests[0].body["tools"][3:])
    assert choice["parameters"]["properties"] == {"id": TEXT, "url": TEXT}
    assert not {"anyOf", "required"} & set(choice["parameters"])
    assert choice["description"] == "Give id; or url."
    assert odata["parameters"]["required"] == ["_filter_2"]
    assert odata["parameters"]["properties"]["page"]["properties"] == {
        "ids__": {"type": "array", "items": {}}
    }
    assert [each.split("'")[1] for each in done.warnings if "left out" in each] == [*SCHEMAS][2:]
