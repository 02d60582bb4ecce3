"""A server that answers a call with the bytes of its argument `message`, in which ID stands for the id."""

import json
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "verbatim", "version": "1"},
    },
    "tools/list": {
        "tools": [{"name": "say", "description": "cut \ud83d", "inputSchema": {"type": "object"}}]
    },
}


def answer_to(request):
    if "id" not in request:
        return b""
    if (method := request["method"]) == "tools/call":
        return request["params"]["arguments"]["message"].replace("ID", str(request["id"])).encode("latin-1")
    answer = (
        {"result": RESULTS[method]} if method in RESULTS else {"error": {"code": -32601, "message": "No"}}
    )
    return json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer).encode()


if __name__ == "__main__":
    for line in sys.stdin:
        sys.stdout.buffer.write(answer_to(json.loads(line)) + b"\n")
        sys.stdout.flush()
