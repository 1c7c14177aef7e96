"""Times the start of each locked catalog server, beside its program run by hand and through npx or uvx.

    python3 benches/locked.py [SERVER...]

A start lasts until the server has answered `initialize`. The ways take turns, so that they meet the same
machine. npx and uvx run offline from warm caches, which is their best case. `benches/run` fills those.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
os.environ["MCPSMGR_BUILD"] = str(ROOT / "target/release")
sys.path.insert(0, str(ROOT / "tests/live"))

from harness import BINARY, family  # noqa: E402
from locked_catalog import local_servers, offline_machine  # noqa: E402

RUNS = 9
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": GREETING}) + "\n"


def megabytes(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def start(world, argv, env):
    """Return the milliseconds until the answer, the number of processes then, and their megabytes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    began = time.perf_counter()
    with subprocess.Popen(argv, env=env, cwd=world.project, text=True, process_group=0, **pipes) as child:
        child.stdin.write(INITIALIZE)
        child.stdin.flush()
        assert any('"result"' in line for line in child.stdout), f"{argv} did not answer"
        elapsed = (time.perf_counter() - began) * 1000
        members = family(child.pid)
        memory = sum(map(megabytes, members))
        os.killpg(child.pid, 9)
    return elapsed, len(members), memory


def medians(starts):
    return [statistics.median(figures) for figures in zip(*starts, strict=True)]


def own_command(world, name):
    """What the launcher turns into: the command line with its interpreter, and its variables."""
    log = world.root / "execve"
    trace = ["strace", "-qq", "-v", "-s", "9999", "-e", "trace=execve", "-e", "signal=none", "-o", log]
    start(world, [*trace, BINARY, "run", name], world.env)
    call = log.read_text().splitlines()[1]
    _, argv, variables = json.loads("[" + call[len("execve(") : call.rindex(")")] + "]")
    return argv, dict(variable.split("=", 1) for variable in variables)


def main():
    names = sys.argv[1:] or list(local_servers())
    print("| Server | By hand | Locked | Added | npx or uvx | Processes | Memory |")
    print("|---" * 7 + "|")
    with offline_machine() as world:
        # One lock has them all, as in a project with many servers.
        world.run("init")
        world.run("add", *local_servers(), "-a", "claude-code", "--lock", "-y")
        # Otherwise the launcher would answer, and start nothing.
        world.env["MCPSMGR_EAGER"] = "1"
        for name in names:
            argv, env = own_command(world, name)
            launch = json.loads(world.run("info", name, "--json"))["default"]
            ways = [
                (argv, env),
                ([BINARY, "run", name], world.env),
                ([launch["command"], *launch["args"]], env | {"PATH": world.env["PATH"]}),
            ]
            rounds = [[start(world, *way) for way in ways] for _ in range(RUNS + 1)][1:]
            hand, locked, runner = (medians([one[way] for one in rounds]) for way in range(3))
            added = statistics.median(one[1][0] - one[0][0] for one in rounds)
            print(
                f"| {name} | {hand[0]:.0f} ms | {locked[0]:.0f} ms | {added:+.0f} ms "
                f"| {runner[0]:.0f} ms ({launch['command']}) | {locked[1]:.0f}, not {runner[1]:.0f} "
                f"| {locked[2]:.0f} MB, not {runner[2]:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
