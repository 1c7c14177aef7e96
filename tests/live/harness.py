"""What the live checks share: scratch homes, the fixture server and a tally.

They need other people's programs, which `.ci/run` installs, and run in a loopback-only network namespace.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MCPSMGR_BUILD", ROOT / "target/debug"))
BINARY, FIXTURE = BUILD / "mcpsmgr", BUILD / "examples/fixture"
TOOLS = Path(os.environ.get("MCPSMGR_TOOLS", Path.home() / ".cache/mcpsmgr-ci"))
AGENTS_DIR = TOOLS / "agents"
NODE_BIN = TOOLS / "node-tools/node_modules/.bin"
NODE_PATH = f"{AGENTS_DIR / 'node/bin'}:/usr/bin:/bin"
LOCATIONS = {"MCPSMGR_BUILD": str(BUILD), "MCPSMGR_TOOLS": str(TOOLS)}


class Scratch:
    def __init__(self, root, **env):
        self.root, self.home, self.project = Path(root), Path(root, "home"), Path(root, "project")
        self.home.mkdir()
        self.project.mkdir()
        self.extra = env
        self.agent_options = []
        self.env = {"HOME": str(self.home), "PATH": NODE_PATH, **LOCATIONS, **env}

    def attempt(self, *args, stdin=None):
        return subprocess.run(
            [BINARY, *map(str, args)],
            env=self.env,
            cwd=self.project,
            input=stdin or "",
            text=True,
            capture_output=True,
            check=False,
        )

    def run(self, *args, stdin=None):
        done = self.attempt(*args, stdin=stdin)
        assert done.returncode == 0, f"mcpsmgr {args[0]} failed: {done.stdout}{done.stderr}"
        return done.stdout

    @contextmanager
    def serving(self, *options, **env):
        """Yield the URL of a running `serve --http`; `self.gateway` is its process."""
        argv = [BINARY, "serve", "--http", "--port", "0", *options]
        with running(*argv, env=self.env | env, cwd=self.project, stderr=subprocess.PIPE) as self.gateway:
            yield re.search(r"http://\S+", self.gateway.stderr.readline())[0]

    def put_on_path(self, program):
        """Let the binary and the agents find `program` by its name."""
        (folder := self.root / "bin").mkdir()
        (folder / program.name).symlink_to(program)
        self.env["PATH"] += f":{folder}"
        self.agent_options += ["--path", folder]

    def ask(self, agent, server, start):
        """Start the agent in `start`, below the project, and ask whether it connects to the server."""
        variables = [word for name, value in self.extra.items() for word in ("--env", f"{name}={value}")]
        places = [
            "--agents-dir",
            AGENTS_DIR,
            "--home",
            self.home,
            "--project",
            self.project,
            "--start",
            start,
        ]
        options = [*places, *variables, *self.agent_options]
        argv = [sys.executable, ROOT / "tests/live/ask_agent.py", "check", *options, agent, server]
        return subprocess.run(argv, text=True, capture_output=True, check=False)

    def connects(self, agent, server, start="."):
        return self.ask(agent, server, start).returncode == 0

    def assert_connects(self, agent, server, start="."):
        done = self.ask(agent, server, start)
        assert done.returncode == 0, done.stdout + done.stderr


class Client:
    """One request at a time to a stdio server: `mcpsmgr ARGS`."""

    def __init__(self, world, *args, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.child = subprocess.Popen(
            [BINARY, *map(str, args)], env=world.env | env, cwd=world.project, text=True, **pipes
        )
        about = {"name": "test", "version": "1"}
        self.greeting = self.request(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=about
        )
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=self.child.stdin)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.communicate()

    def reply(self, method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
            file=self.child.stdin,
            flush=True,
        )
        return next((message for message in map(json.loads, self.child.stdout) if "id" in message), {})

    def request(self, method, **params):
        reply = self.reply(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    def catalog(self):
        """The server's greeting, and its reply to each list that it declares, without hints for caching."""
        catalog = {"initialize": self.greeting}
        for method in ("tools/list", "prompts/list", "resources/list", "resources/templates/list"):
            if method.split("/")[0] in self.greeting["capabilities"]:
                catalog[method] = self.reply(method)
                for hint in ("ttlMs", "cacheScope"):
                    catalog[method].get("result", {}).pop(hint, None)
        return catalog

    def text(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)["content"][0]["text"]


def family(pid):
    """The process and its descendants."""
    children = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    return [pid, *(member for child in " ".join(children).split() for member in family(int(child)))]


@contextmanager
def scratch(**env):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        yield Scratch(root, **env)


@contextmanager
def running(*argv, **options):
    child = subprocess.Popen(list(map(str, argv)), text=True, **options)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def tally(checks, workers=2):
    """Run `(name, function)` pairs whose name holds every word of the command line; exit 1 on a failure."""

    def attempt(check):
        name, function = check
        try:
            function()
        except AssertionError as error:
            print(f"FAIL {name}: {str(error)[-1500:]}", flush=True)
            return False
        print(f"ok   {name}", flush=True)
        return True

    chosen = [check for check in checks if all(word in check[0] for word in sys.argv[1:])]
    with ThreadPoolExecutor(workers) as pool:
        results = list(pool.map(attempt, chosen))
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    sys.exit(0 if results and all(results) else 1)
