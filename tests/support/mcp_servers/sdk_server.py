"""A server of the 2026 revision, written with the SDK. As a program it serves stdio."""

import base64
import os

import anyio
from mcp import types
from mcp.server import Server

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
ODD_NAMES = ["a.b", "a_b", "a/b", "x" * 100 + "1", "x" * 100 + "2"]
_HINTS = {
    "look": {"read_only_hint": True},
    "think": {"read_only_hint": True},
    "set": {"idempotent_hint": True},
    "send": None,
    "ask": {"destructive_hint": False},
} | dict.fromkeys(ODD_NAMES)


def _b64(data):
    return base64.b64encode(data).decode()


def _text(text):
    return types.CallToolResult(content=[types.TextContent(text=text)])


def _kinds():
    def embedded(**fields):
        kind = types.TextResourceContents if "text" in fields else types.BlobResourceContents
        return types.EmbeddedResource(resource=kind(**fields))

    return [
        types.TextContent(text="plain"),
        types.ImageContent(data=_b64(PNG), mime_type="image/jpeg"),
        types.ImageContent(data=_b64(b"<svg/>"), mime_type="image/svg+xml"),
        types.AudioContent(data=_b64(bytes(10)), mime_type="audio/wav"),
        types.ResourceLink(uri="demo://link", name="Link"),
        embedded(uri="demo://text", text="inner"),
        embedded(uri="demo://csv", blob=_b64("a,é".encode())),
        embedded(uri="demo://zip", blob=_b64(bytes(range(30))), mime_type="application/zip"),
        embedded(uri="demo://png", blob=_b64(PNG)),
    ]


def _needs(request):
    return types.InputRequiredResult(input_requests=request)


def make(calls):
    """Each call's name and arguments are added to `calls`."""

    async def list_tools(context, params):
        at = int(params.cursor or 0) if params else 0
        tools = [
            types.Tool(
                name=name,
                description=f"Does {name[:9]}. And more.",
                input_schema={"type": "object"},
                annotations=hints and types.ToolAnnotations(**hints),
            )
            for name, hints in list(_HINTS.items())[at : at + 4]
        ]
        more = str(at + 4) if at + 4 < len(_HINTS) else None
        return types.ListToolsResult(tools=tools, next_cursor=more)

    async def call_tool(context, params):
        given = params.arguments or {}
        calls.append((params.name, given))
        await anyio.sleep(given.get("sleep", 0))
        if params.input_responses:
            said = params.input_responses.values()
            return _text(" ".join(each.model_dump_json(exclude_none=True) for each in said))
        if about := given.get("about"):
            message = types.SamplingMessage(role="user", content=types.TextContent(text=about))
            wish = types.CreateMessageRequestParams(
                messages=[message],
                system_prompt="Be brief.",
                max_tokens=given.get("tokens", 100),
                include_context="allServers",
            )
            one = types.CreateMessageRequest(params=wish)
            return _needs({str(n): one for n in range(given.get("times", 1))})
        if params.name == "ask":
            schema = {"type": "object", "properties": {}}
            form = types.ElicitRequestFormParams(message="Sure?", requested_schema=schema)
            return _needs({"q": types.ElicitRequest(params=form)})
        match given.get("give"):
            case "kinds":
                return types.CallToolResult(content=_kinds())
            case "data":
                content = [types.TextContent(text=text) for text in given["texts"]]
                return types.CallToolResult(content=content, structured_content=given["data"])
            case "error":
                return _text("no such issue").model_copy(update={"is_error": True})
            case "huge":
                return _text("x" * 21 * 2**20)
        return _text(f"{params.name} in {os.getpid()}")

    return Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def _main():
    from mcp.server.stdio import stdio_server

    server = make([])
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(_main)
