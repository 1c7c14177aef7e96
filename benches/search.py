"""How well `serve --mode search` finds tools: `search.py FOLDER...`.

Each folder has a `tools.json`, a list of `{id, server, name, description, inputSchema}`, and a
`queries.json`. A query has `needs`, groups of tool ids, and its words under one or more of the keys in
`WORDINGS`. A group is found when one of its tools is among the first five for any of the words. Recall is
the share of groups found, averaged over the queries.
"""

import json
import re
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/live"))
from harness import Client, scratch  # noqa: E402

WORDINGS = ("agentQueries", "steps", "query")


def serve(path):
    """Be a server that only lists the tools in a file."""
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": {"tools": json.loads(Path(path).read_text())},
    }
    for message in map(json.loads, sys.stdin):
        result = results.get(message.get("method"))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


def install(world, tools):
    by_server = {}
    for tool in tools:
        listed = {key: tool[key] for key in ("name", "description", "inputSchema")}
        name = re.sub(r"[^a-z0-9]+", "-", tool["server"].lower()).strip("-")
        by_server.setdefault(name, []).append(listed | {"_meta": {"id": tool["id"]}})
    for name, listed in by_server.items():
        (path := world.root / f"{name}.json").write_text(json.dumps(listed))
        world.run("install", "--name", name, "--", sys.executable, Path(__file__).resolve(), "--serve", path)
    world.run("tools", "--trust")


def recall(client, query, wording):
    searches = query[wording] if isinstance(query[wording], list) else [query[wording]]
    found = set()
    for words in searches:
        found |= {tool["_meta"]["id"] for tool in json.loads(client.text("search_tools", query=words))}
    return statistics.mean(bool(found & set(group)) for group in query["needs"])


def score(folder):
    tools = json.loads((folder / "tools.json").read_text())
    queries = json.loads((folder / "queries.json").read_text())
    with scratch() as world:
        install(world, tools)
        with Client(world, "serve", "--mode", "search") as client:
            for wording in WORDINGS:
                recalls = [recall(client, query, wording) for query in queries if wording in query]
                if recalls:
                    print(f"{folder.name}, {len(tools)} tools, {len(recalls)} by `{wording}`:", end=" ")
                    print(f"{statistics.mean(recalls):.3f}")


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(sys.argv[2])
    else:
        for folder in sys.argv[1:]:
            score(Path(folder))
