"""Real agents share a real server, and neither another user nor a read-only home gets in the way."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from ask_agent import QUIET, edit_json
from cold_gateway import scripted_model
from harness import AGENTS_DIR, BINARY, Client, family, running, tally
from locked_catalog import offline_machine

AGENT_BIN = AGENTS_DIR / "agents/node_modules/.bin"
NOBODY = 65534
CONNECT = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.settimeout(5)
connection.connect(sys.argv[1])
print(connection.recv(9))
"""
ENTITY = {"name": "left-by-another-session", "entityType": "note", "observations": []}


def prompt(world, argv, tool, settings):
    """Return what the agent tells its model of the call that the model has asked for."""
    with scripted_model(tool) as (url, requests):
        env = world.env | QUIET | {"ANTHROPIC_API_KEY": "stand-in"} | settings(url)
        options = {"input": "", "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(argv, env=env, cwd=world.project, check=False, **options)
    assert len(requests) > 1, done.stdout + done.stderr
    return json.dumps(requests[1]["messages"][-1])


def claude_code(world):
    with edit_json(world.home / ".claude.json") as state:
        trust = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["memory"]}
        state["projects"] = {str(world.project): trust}
    argv = [AGENT_BIN / "claude", "-p", "Hello", "--allowedTools", "mcp__memory"]
    return prompt(world, argv, "mcp__memory__read_graph", lambda url: {"ANTHROPIC_BASE_URL": url})


def opencode(world):
    def settings(url):
        provider = {"options": {"baseURL": url}, "models": {"stand-in": {}}}
        return {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"anthropic": provider}})}

    argv = [AGENT_BIN / "opencode", "run", "--model", "anthropic/stand-in", "Hello"]
    return prompt(world, argv, "memory_read_graph", settings)


def codex(world):
    (folder := world.home / ".codex").mkdir(exist_ok=True)
    (folder / "config.toml").write_text(f'[projects."{world.project}"]\ntrust_level = "trusted"\n')
    argv = ["timeout", "120", AGENT_BIN / "codex", "-c", "analytics.enabled=false", "app-server"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with running(*argv, env=world.env | QUIET, cwd=world.project, **pipes) as child:

        def request(method, **params):
            print(
                json.dumps({"id": method, "method": method, "params": params}), file=child.stdin, flush=True
            )
            reply = next((one for one in map(json.loads, child.stdout) if one.get("id") == method), {})
            assert "result" in reply, reply
            return reply["result"]

        request("initialize", clientInfo={"name": "test", "version": "1"})
        print(json.dumps({"method": "initialized"}), file=child.stdin)
        thread = request("thread/start", cwd=str(world.project), ephemeral=True, sandbox="read-only")
        call = {"threadId": thread["thread"]["id"], "server": "memory", "tool": "read_graph", "arguments": {}}
        result = request("mcpServer/tool/call", **call)
        child.stdin.close()
        child.wait()
    return json.dumps(result)


def shared_rows(world):
    return [row for row in json.loads(world.run("ps", "--json"))["servers"] if row["state"] == "shared"]


def three_agents_call_one_server():
    with offline_machine() as world:
        world.run("add", "memory", "-a", "claude-code,codex,opencode", "--lock", "-y")
        with Client(world, "run", "memory") as client:
            client.text("create_entities", entities=[ENTITY])
            with ThreadPoolExecutor() as pool:
                answers = list(pool.map(lambda agent: agent(world), (claude_code, codex, opencode)))
            assert all(ENTITY["name"] in answer for answer in answers), answers
            rows = shared_rows(world)
            assert [(len(row["processes"]), row["calls"]) for row in rows] == [(1, 4)], rows
        # The server prints this once as it starts. `lock` has tried it without a log file.
        log = world.run("logs", "memory")
        assert log.count("running on stdio") == 1, log


def another_user_cannot_connect():
    with offline_machine() as world:
        world.run("add", "memory", "-a", "claude-code", "--lock", "-y")
        with Client(world, "run", "memory") as client:
            client.text("read_graph")
            (socket,) = (world.home / ".mcps-manager/private/run").glob("*.sock")

            def connect():
                argv = ["/usr/bin/python3", "-c", CONNECT, socket]
                return subprocess.run(argv, user=NOBODY, cwd="/", capture_output=True, text=True, check=False)

            for folder in (world.root, world.home):
                folder.chmod(0o755)
            assert "PermissionError" in connect().stderr
            # Even with the permissions gone, the background process hangs up without waiting for an offer.
            for path in (socket, *socket.parents[:3]):
                path.chmod(0o777)
            assert connect().stdout.strip() == "b''"


def a_read_only_home_runs_the_server_itself():
    with offline_machine() as world:
        world.run("add", "time", "-a", "claude-code", "--lock", "-y")
        subprocess.run(["mount", "--bind", "-o", "ro", world.home, world.home], check=True)
        try:
            assert not os.access(world.home, os.W_OK)
            with Client(world, "run", "time") as client:
                assert "UTC" in client.text("get_current_time", timezone="UTC")
                programs = {os.readlink(f"/proc/{pid}/exe") for pid in family(client.child.pid)}
                assert programs - {str(BINARY)}, programs
        finally:
            subprocess.run(["umount", "--lazy", world.home], check=True)


if __name__ == "__main__":
    checks = (
        three_agents_call_one_server,
        another_user_cannot_connect,
        a_read_only_home_runs_the_server_itself,
    )
    tally([(check.__name__, check) for check in checks], workers=1)
