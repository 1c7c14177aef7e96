"""Starts many sessions of the catalog's real servers: through npx and uvx, locked, and behind mcporter.

    python3 benches/sessions.py [ROUNDS]

Every round begins with nothing running, and the ways take turns. npx and uvx run offline from warm caches,
which is their best case. `benches/run` fills those, and installs mcporter.
"""

import json
import os
import selectors
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
os.environ["MCPSMGR_BUILD"] = str(ROOT / "target/release")
sys.path.insert(0, str(ROOT / "tests/live"))

from harness import BINARY, TOOLS, family  # noqa: E402
from locked_catalog import offline_machine  # noqa: E402

MCPORTER = TOOLS / "mcporter/node_modules/.bin/mcporter"
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
THOUGHT = {"thought": "One", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
# A call for each server. One that needs the internet gets no arguments, so its answer is a refusal.
CALLS = {
    "memory": ("read_graph", {}),
    "filesystem": ("list_allowed_directories", {}),
    "git": ("git_status", {"repo_path": "."}),
    "time": ("get_current_time", {"timezone": "UTC"}),
    "brave-search": ("brave_web_search", {}),
    "aws-docs": ("read_documentation", {}),
    "duckduckgo": ("search", {}),
    "fetch": ("fetch", {}),
    "grafana": ("get_dashboard_by_uid", {}),
    # Only nine servers that may be shared can be installed, so each session has its own of this one.
    "sequential-thinking": ("sequentialthinking", THOUGHT),
}
PATIENCE_SECONDS = 300


class Connection:
    """One entry of one session, and the servers' tools to call through it."""

    def __init__(self, world, argv, env, calls):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.child = subprocess.Popen(argv, env=world.env | env, cwd=world.project, bufsize=0, **pipes)
        self.calls = calls
        self.unread = b""
        self.tools = set()
        self.send(id="greeting", method="initialize", params=GREETING)

    def send(self, **message):
        self.child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def call(self, tool, arguments):
        self.send(id="call", method="tools/call", params={"name": tool, "arguments": arguments})

    def count_final_replies(self):
        """Read once. Answer a greeting with a request for the tools, and count all other replies."""
        data = self.child.stdout.read(1 << 20)
        assert data, f"{self.child.args} has ended"
        *lines, self.unread = (self.unread + data).split(b"\n")
        count = 0
        for reply in map(json.loads, lines):
            if reply.get("id") == "greeting":
                self.send(method="notifications/initialized")
                self.send(id="list", method="tools/list")
            elif reply.get("id") == "list":
                self.tools = {tool["name"] for tool in reply["result"]["tools"]}
                assert self.tools >= {tool for tool, _ in self.calls}, self.child.args
                count += 1
            elif reply.get("id") == "call":
                assert "not available" not in str(reply), reply
                count += 1
        return count


def wait_for_replies(connections, count):
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.child.stdout, selectors.EVENT_READ, connection)
        while count > 0:
            ready = selector.select(PATIENCE_SECONDS)
            assert ready, "nothing answers"
            count -= sum(key.data.count_final_replies() for key, _ in ready)


def processes(world):
    """Everything that runs for this home, background processes included."""
    found = set()
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"HOME={world.home}".encode() in path.read_bytes().split(b"\0"):
                found.update(family(int(path.parent.name)))
    return found


def megabytes(pid, *fields):
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.split(":")[0] in fields) / 1024
    return 0


def end_all(world, connections):
    while running := processes(world):
        for pid in running:
            with suppress(ProcessLookupError):
                os.kill(pid, 9)
        time.sleep(0.1)
    for connection in connections:
        connection.child.communicate()


def start_sessions(world, entries, count):
    """Return the connections, and the milliseconds until all of them have their tools."""
    began = time.perf_counter()
    connections = [Connection(world, *entry) for _ in range(count) for entry in entries]
    wait_for_replies(connections, len(connections))
    return connections, (time.perf_counter() - began) * 1000


def measure(world, entries, sessions):
    figures = {}
    connections = []
    try:
        connections, figures["Until every session has every tool, ms"] = start_sessions(
            world, entries, sessions
        )
        figures["Memory before the first call, MB"] = sum(megabytes(pid, "Pss") for pid in processes(world))

        began = time.perf_counter()
        for connection in connections:
            for call in connection.calls:
                connection.call(*call)
        wait_for_replies(connections, sum(len(connection.calls) for connection in connections))
        figures["Until each session has then used each server, ms"] = (time.perf_counter() - began) * 1000
        figures["Memory after that, MB"] = sum(megabytes(pid, "Pss") for pid in processes(world))
        figures["Processes after that"] = len(processes(world))
        private = [megabytes(one.child.pid, "Private_Clean", "Private_Dirty") for one in connections]
        figures["Private memory of the largest process that an agent starts, MB"] = max(private)

        more, figures["One more session has every tool, ms"] = start_sessions(world, entries, 1)
        connections += more
    finally:
        end_all(world, connections)
    return figures


def ways(world, names):
    """For each way, the entries of one session: a command, its variables and its calls."""
    launches = {}
    for name in names:
        launch = json.loads(world.run("info", name, "--json"))["default"]
        literals = {key: value for key, value in launch.get("env", {}).items() if key not in world.env}
        launches[name] = {"command": launch["command"], "args": launch["args"], "env": literals}
    kept = {
        name: launch | {"lifecycle": "keep-alive", "cwd": str(world.project)}
        for name, launch in launches.items()
    }
    config = world.root / "mcporter.json"
    config.write_text(json.dumps({"mcpServers": kept, "imports": []}))
    merged = [(f"{name}__{CALLS[name][0]}", CALLS[name][1]) for name in names]
    return {
        "mcpsmgr": [([BINARY, "run", name], {}, [CALLS[name]]) for name in names],
        "npx and uvx": [
            ([launch["command"], *launch["args"]], launch["env"], [CALLS[name]])
            for name, launch in launches.items()
        ],
        "mcporter": [([MCPORTER, "--config", config, "serve", "--stdio"], {}, merged)],
    }


def print_sessions(world, size, rounds):
    compared = ways(world, list(CALLS)[:size])
    results = {way: [] for way in compared}
    for _ in range(rounds):
        for way, entries in compared.items():
            results[way].append(measure(world, entries, size))
    print(f"| {size} sessions of {size} servers | {' | '.join(compared)} |")
    print("|---" * (len(compared) + 1) + "|")
    for title in results["mcpsmgr"][0]:
        medians = [statistics.median(figures[title] for figures in results[way]) for way in compared]
        cells = [f"{median:,.0f}" if median >= 10 else f"{median:.3g}" for median in medians]
        print(f"| {title} | {' | '.join(cells)} |")
    print(flush=True)


def time_calls(connections, call, count, pause):
    """For each way, the median milliseconds of the call."""
    times = {way: [] for way in connections}
    for _ in range(count):
        for way, connection in connections.items():
            time.sleep(pause)
            began = time.perf_counter()
            connection.call(*call)
            while not connection.count_final_replies():
                pass
            times[way].append((time.perf_counter() - began) * 1000)
    return {way: statistics.median(milliseconds) for way, milliseconds in times.items()}


def print_call_times(world):
    """The same call, in turns: to the server itself, through a launcher, and through a shared one."""
    call = CALLS["filesystem"]
    settings = world.home / ".mcps-manager/config.toml"
    connections = {}
    for way, env, share in (
        ("Directly", {"MCPSMGR_EAGER": "1"}, "true"),
        ("Through the launcher", {}, "false"),
        ("Through the launcher and the background process", {}, "true"),
    ):
        settings.write_text(f"[serve]\nshare = {share}\n")
        (connections[way],), _ = start_sessions(world, [([BINARY, "run", "filesystem"], env, [call])], 1)
    busy = time_calls(connections, call, count=3000, pause=0)
    rested = time_calls(connections, call, count=40, pause=0.5)
    end_all(world, connections.values())
    print("| One call, median | Back to back | After half a second's pause |\n|---|---|---|")
    for way in connections:
        print(f"| {way} | {busy[way]:.2f} ms | {rested[way]:.2f} ms |")


def main():
    rounds = int(sys.argv[1]) if sys.argv[1:] else 3
    with offline_machine() as world:
        subprocess.run(["git", "init", "-q"], cwd=world.project, env=world.env, check=True)
        world.run("add", *CALLS, "-a", "claude-code", "--lock", "-y")
        for size in (5, 10):
            print_sessions(world, size, rounds)
        print_call_times(world)


if __name__ == "__main__":
    main()
