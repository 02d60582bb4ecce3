"""A child process that searches with the ddgs library. It reads one JSON object, and prints one."""

import json
import os
import sys
from typing import Any


def search(query: str, limit: int) -> dict[str, Any]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        found = DDGS(verify=os.environ.get("SSL_CERT_FILE") or True).text(query, max_results=limit)
    except DDGSException as error:
        return {} if str(error) == "No results found." else {"error": str(error)[:300]}
    return {
        "hits": [{"url": it["href"], "title": it["title"], "description": it["body"][:2000]} for it in found]
    }


if __name__ == "__main__":
    json.dump(search(**json.load(sys.stdin)), sys.stdout, ensure_ascii=False)
