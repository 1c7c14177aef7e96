"""How well `serve --mode search` finds tools: `search.py SERVERS.json TASKS.json...`.

SERVERS.json is an `mcpServers` file of servers that are installed. A task is `{"task": ..., "tools": [...]}`,
and counts as found when one of its tools is among the first five.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/live"))
from harness import Client, scratch  # noqa: E402

with scratch() as world:
    world.run("install", Path(sys.argv[1]).resolve(), "-y")
    world.run("tools", "--trust")
    with Client(world, "serve") as direct, Client(world, "serve", "--mode", "search") as search:
        full, short = direct.request("tools/list"), search.request("tools/list")
        print(f"{len(full['tools'])} tools; cut by {1 - len(json.dumps(short)) / len(json.dumps(full)):.2%}")
        for path in sys.argv[2:]:
            tasks = json.loads(Path(path).read_text())
            found = [json.loads(search.text("search_tools", query=task["task"])) for task in tasks]
            hits = sum(
                any(tool["name"] in task["tools"] for tool in tools)
                for task, tools in zip(tasks, found, strict=True)
            )
            print(f"{path}: {hits} of {len(tasks)} in the first five")
