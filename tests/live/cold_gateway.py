"""Real servers of the catalog, through npx and uvx, behind a gateway that has never listed them.

`cold_gateway.py install` fills npm's and uv's caches, from which the checks then run offline.
"""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ask_agent import QUIET, edit_json
from harness import AGENTS_DIR, NODE_PATH, ROOT, TOOLS, scratch, tally

SERVERS = [
    "brave-search",
    "chrome-devtools",
    "everything",
    "filesystem",
    "kubernetes",
    "memory",
    "playwright",
    "sequential-thinking",
    "duckduckgo",
    "git",
    "time",
]
CACHES = TOOLS / "catalog"
# The catalog asks for the latest versions, which this date makes the same in every run.
AS_OF = "2027-01-01"
PACKAGE_SETTINGS = {
    "NPM_CONFIG_CACHE": str(CACHES / "npm"),
    "NPM_CONFIG_BEFORE": AS_OF,
    "NPM_CONFIG_IGNORE_SCRIPTS": "true",
    "UV_CACHE_DIR": str(CACHES / "uv"),
    "UV_EXCLUDE_NEWER": AS_OF,
    "UV_PYTHON": "/usr/bin/python3",
}
PATH = f"{NODE_PATH}:{TOOLS / 'python/bin'}"


def fill_runner_caches(names):
    env = os.environ | PACKAGE_SETTINGS | {"PATH": PATH}
    CACHES.mkdir(parents=True, exist_ok=True)
    for name in names:
        manifest = json.loads((ROOT / f"manifests/catalog/{name}.json").read_text())
        launch = manifest["agents"]["*"]["servers"][0]["config"]
        if launch["command"] == "npx":
            argv = ["npx", "-y", "--package", launch["args"][1], "-c", "true"]
        else:
            package = next(word for word in launch["args"] if word != "--from")
            argv = ["uvx", "--from", package, "python", "-c", ""]
        subprocess.run(argv, env=env, cwd=CACHES, check=True)


def mirror_settings():
    """Each cache is keyed by the registry that filled it."""
    asked = subprocess.run(["npm", "config", "get", "registry"], capture_output=True, text=True, check=True)
    settings = {
        name: value for name, value in os.environ.items() if name.startswith("UV_") and "INDEX" in name
    }
    return settings | {"NPM_CONFIG_REGISTRY": asked.stdout.strip()}


def deploy_gateway(world, servers):
    for name in servers:
        world.run("add", name, "-a", "claude-code", "-y")
    world.run("deploy", "--gateway", "-a", "claude-code", "-y")
    with edit_json(world.home / ".claude.json") as state:
        trust = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["mcpsmgr"]}
        state["projects"] = {str(world.project): trust}


@contextmanager
def project_with_servers(servers):
    offline = {"NPM_CONFIG_OFFLINE": "true", "UV_OFFLINE": "1", "PATH": PATH}
    with scratch(**PACKAGE_SETTINGS, **mirror_settings(), **offline, BRAVE_API_KEY="BSA7x2Lm9Zr4") as world:
        deploy_gateway(world, servers)
        yield world


@contextmanager
def scripted_model(first_call=None):
    """Yield the address of a stand-in for Anthropic's API, and the requests with tools that it got."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if body.get("tools"):
                requests.append(body)
            calls = first_call and body.get("tools") and len(requests) == 1
            block = {"type": "tool_use", "id": "c1", "name": first_call, "input": {}} if calls else None
            usage = {"input_tokens": 1, "output_tokens": 1}
            message = {"id": "m", "role": "assistant", "model": "m", "content": [], "usage": usage}
            events = [
                {"type": "message_start", "message": message},
                {
                    "type": "content_block_start",
                    "index": 0,
                    "content_block": block or {"type": "text", "text": ""},
                },
                {"type": "content_block_stop", "index": 0},
                {
                    "type": "message_delta",
                    "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
                    "usage": usage,
                },
                {"type": "message_stop"},
            ]
            stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{stream}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def prompt_claude_code(world, first_call=None, more_roots=None, **settings):
    """Return the requests that Claude Code makes of its model for one prompt."""
    with scripted_model(first_call) as (url, requests):
        env = world.env | QUIET | settings | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "stand-in"}
        # Without this, `claude -p` goes ahead after two seconds, and no key of an entry makes it wait longer
        # than five. Whether that is enough depends on the machine.
        env["CLAUDE_CODE_MCP_STARTUP_WAIT_MS"] = "30000"
        claude = AGENTS_DIR / "agents/node_modules/.bin/claude"
        argv = [claude, "-p", "Hello", "--allowedTools", "mcp__mcpsmgr"]
        if more_roots:
            argv += ["--add-dir", more_roots]
        done = subprocess.run(
            argv,
            env=env,
            cwd=world.project,
            input="",
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
    assert requests, done.stdout + done.stderr
    return requests


def assert_has_every_tool(world, request):
    """A tool is either defined in the request or, with Claude Code's tool search, named in it."""
    offered = set(re.findall(r"mcp__mcpsmgr__([\w-]+)", json.dumps(request)))
    expected = {tool["name"] for tool in json.loads(world.run("tools", "--json"))["tools"]}
    assert all(any(name.startswith(f"{server}_") for name in expected) for server in SERVERS), expected
    assert expected <= offered, f"{len(expected - offered)} of {len(expected)} tools are missing"
    print(f"     {len(expected)} tools of {len(SERVERS)} servers")


def first_request_has_every_tool():
    with project_with_servers(SERVERS) as world:
        assert not (world.home / ".mcps-manager/private/catalogs").exists()
        assert_has_every_tool(world, prompt_claude_code(world)[0])

        # In a new project, with catalogs that have expired and no package to start, the cache has to answer.
        (world.home / ".mcps-manager/config.toml").write_text("[serve]\ncache_seconds = 0")
        world.project = world.root / "second"
        world.project.mkdir()
        deploy_gateway(world, SERVERS)
        empty = str(world.root / "empty")
        assert_has_every_tool(world, prompt_claude_code(world, NPM_CONFIG_CACHE=empty, UV_CACHE_DIR=empty)[0])


def first_call_has_the_agents_roots():
    with project_with_servers(["filesystem"]) as world:
        (elsewhere := world.root / "elsewhere").mkdir()
        for _ in ("cold", "warm"):
            tool = "mcp__mcpsmgr__filesystem_list_allowed_directories"
            requests = prompt_claude_code(world, tool, elsewhere)
            assert str(elsewhere) in json.dumps(requests[-1]["messages"][-1]), requests[-1]["messages"][-1]


if __name__ == "__main__":
    if sys.argv[1:] == ["install"]:
        fill_runner_caches(SERVERS)
    else:
        checks = (
            first_request_has_every_tool,
            first_call_has_the_agents_roots,
        )
        tally([(check.__name__, check) for check in checks], workers=1)
