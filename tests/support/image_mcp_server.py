"""An MCP server on stdio whose tool returns files of the workspace as images."""

import base64
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ImageContent, TextContent, ToolAnnotations

server = MCPServer("camera")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def shoot(paths: list[str]) -> CallToolResult:
    encoded = (base64.b64encode(Path(path).read_bytes()).decode() for path in paths)
    images = [ImageContent(type="image", data=data, mime_type="image/jpeg") for data in encoded]
    return CallToolResult(content=[TextContent(type="text", text="Done."), *images])


if __name__ == "__main__":
    server.run()
