"""A server with a hundred tools, whose names and schemas are as long as those of a code host's server."""

import json
import sys

VERBS = ("create", "get", "list", "update", "delete")
THINGS = (
    *("issue", "issue_comment", "pull_request", "pull_request_review", "branch", "tag", "release"),
    *("repository", "workflow_run", "deployment", "label", "milestone", "gist", "webhook", "team"),
    *("project_card", "discussion", "security_advisory", "notification", "collaborator"),
)
ARGUMENTS = {
    "owner": {"type": "string", "description": "The account that owns the repository, in any letter case"},
    "repo": {"type": "string", "description": "The name of the repository, without the .git extension"},
    "number": {"type": "integer", "description": "The number that identifies the item in the repository"},
    "page": {"type": "integer", "description": "The page of the results to fetch, counted from 1"},
}
TOOLS = [
    {
        "name": f"{verb}_{thing}",
        "description": f"{verb.title()} a {thing.replace('_', ' ')}. The token needs access to it.",
        "inputSchema": {"type": "object", "properties": ARGUMENTS, "required": ["owner", "repo"]},
    }
    for thing in THINGS
    for verb in VERBS
]


def answer_to(request):
    match request["method"]:
        case "initialize":
            about = {"name": "catalog", "version": "1"}
            return {
                "result": {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": about,
                }
            }
        case "tools/list":
            return {"result": {"tools": TOOLS}}
        case "tools/call":
            text = f"{request['params']['name']} ran for number {request['params']['arguments']['number']!r}"
            return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "No such method"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer_to(request)), flush=True)
