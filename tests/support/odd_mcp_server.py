"""An MCP server on stdio whose tools have the schemas in its argument. Each echoes its input."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    match request.get("method"):
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
            reply = {"result": about | {"protocolVersion": params["protocolVersion"]}}
        case "tools/list":
            schemas = json.loads(sys.argv[1])
            reply = {"result": {"tools": [{"name": name, "inputSchema": schemas[name]} for name in schemas]}}
        case "tools/call":
            reply = {"result": {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
