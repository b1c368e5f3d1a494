"""An MCP server that starts quickly. It has the tools that its arguments name, which do nothing."""

import json
import sys


def reply(message, names):
    if "id" not in message:
        return None
    reads = ("status", "diff", "get")
    tools = [
        {
            "name": name,
            "inputSchema": {"type": "object"},
            "annotations": {"readOnlyHint": any(word in name for word in reads)},
        }
        for name in names
    ]
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "named", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": "Done."}]},
    }
    envelope = {"jsonrpc": "2.0", "id": message["id"]}
    if message["method"] in results:
        return envelope | {"result": results[message["method"]]}
    return envelope | {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for line in sys.stdin:
        if answer := reply(json.loads(line), sys.argv[1:]):
            print(json.dumps(answer), flush=True)
