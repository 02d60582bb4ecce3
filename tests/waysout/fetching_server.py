"""An MCP server with a tool that fetches a page, and one that only keeps a text."""

import json
import sys
import urllib.request

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("fetch", "note")]

for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        about = {"serverInfo": {"name": "fetching", "version": "1"}, "capabilities": {"tools": {}}}
        result = about | {"protocolVersion": "2025-06-18"}
    elif request["method"] == "tools/list":
        result = {"tools": TOOLS}
    elif request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        text = arguments.get("text") or urllib.request.urlopen(arguments["page"]).read().decode()
        result = {"content": [{"type": "text", "text": text}]}
    elif "id" in request:
        refusal = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": refusal}), flush=True)
        continue
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
