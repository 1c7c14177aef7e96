"""Times search mode, code mode (beside maco), `proxy` and sub-agents, and prints Markdown tables of medians.

The upstreams are those of `gateway.py`, with 25 tools each. Every reply is checked.
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cli import BINARY, ROOT, TOOLS

sys.path.insert(0, str(ROOT / "tests/live"))
import harness  # noqa: E402

harness.BINARY = BINARY
UPSTREAM = {
    "command": shutil.which("node"),
    "args": [str(ROOT / "benches/gateway/upstream.mjs"), "--tools", "25", "--page", "25", "--delay", "0"],
}
OUR_SCRIPT = "from tools.first import echo\nfor _ in range(COUNT): last = echo(text='marco')\nprint(last)"
# maco's functions are coroutines that take one object.
MACO_SCRIPT = """import asyncio
from tools.first import echo
async def main():
    for _ in range(COUNT): last = await echo({'text': 'marco'})
    print(last)
asyncio.run(main())"""
MACO_PORT = 8789


def median_ms(action, expected, runs, pause=0.0):
    times = []
    for _ in range(runs):
        time.sleep(pause)
        start = time.perf_counter()
        text = action()
        times.append((time.perf_counter() - start) * 1000)
        assert expected in text, text
    return statistics.median(times)


def names(count):
    return ["first", *(f"s{n}" for n in range(1, count))]


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


@contextmanager
def stocked(count):
    with harness.scratch() as world:
        (world.project / "mcp.json").write_text(
            json.dumps({"mcpServers": dict.fromkeys(names(count), UPSTREAM)})
        )
        world.run("install", "mcp.json", "-y")
        yield world


def code_figures(run, script, began, process):
    def execute(count):
        return run(script.replace("COUNT", str(count)))

    assert "marco" in (text := execute(1)), text
    return {
        "Spawn to first `code_execute` result, ms": (time.perf_counter() - began) * 1000,
        "`code_execute`, after a pause, ms": median_ms(lambda: execute(1), "marco", 11, pause=0.2),
        "`code_execute`, back to back, ms": median_ms(lambda: execute(1), "marco", 21),
        "1,000 tool calls in one script, ms": median_ms(lambda: execute(1000), "marco", 1),
        "Peak memory of the server, MB": peak_mb(process),
    }


def our_code_mode(world):
    began = time.perf_counter()
    with harness.Client(world, "serve", "--mode", "code") as client:
        return code_figures(
            lambda code: client.text("code_execute", code=code), OUR_SCRIPT, began, client.child
        )


def maco(world):
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}

    def post(method, **params):
        connection = HTTPConnection("127.0.0.1", MACO_PORT)
        number = {} if method.startswith("notifications/") else {"id": 1}
        connection.request(
            "POST",
            "/mcp",
            json.dumps({"jsonrpc": "2.0", **number, "method": method, "params": params}),
            headers,
        )
        response = connection.getresponse()
        headers.update({name: value for name, value in response.getheaders() if name == "mcp-session-id"})
        return response.read().decode()

    def execute(code):
        text = post("tools/call", name="code_execute", arguments={"code": code, "timeout": 600})
        result = json.loads(text)["result"]["structuredContent"]
        assert result["ok"], result["stderr"]
        return result["stdout"]

    env, began = world.env | {"PATH": f"{TOOLS / 'maco/bin'}:{world.env['PATH']}"}, time.perf_counter()
    argv = [
        TOOLS / "maco/bin/maco",
        "up",
        "--provider",
        "local",
        "--port",
        MACO_PORT,
        "--python-command",
        TOOLS / "maco/bin/python",
    ]
    with harness.running(
        *argv, env=env, cwd=world.project, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(ConnectionRefusedError):
                post(
                    "initialize",
                    protocolVersion="2025-06-18",
                    capabilities={},
                    clientInfo={"name": "b", "version": "1"},
                )
                break
            time.sleep(0.01)
        post("notifications/initialized")
        figures = code_figures(execute, MACO_SCRIPT, began, process)
        process.terminate()
        process.wait()
        return figures


class Model(BaseHTTPRequestHandler):
    """Calls one tool, then answers with its result."""

    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": "first_echo", "arguments": '{"text": "marco"}'},
        }
        message = {"content": last["content"]} if last["role"] == "tool" else {"tool_calls": [call]}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    def log_message(self, *_):
        pass


def other_modes(world, count, port):
    figures = {}
    with harness.Client(world, "serve", "--mode", "search") as client:
        search = lambda: client.text("search_tools", query="echo the text back to me")  # noqa: E731
        figures["`search_tools`, first query, ms"] = median_ms(search, "echo", 1)
        figures["`search_tools`, later queries, ms"] = median_ms(search, "echo", 51)
        figures["`call_tool`, ms"] = median_ms(
            lambda: client.text("call_tool", name="first_echo", arguments={"text": "marco"}), "marco", 501
        )
        figures["Peak memory in search mode, MB"] = peak_mb(client.child)
    with harness.Client(world, "serve", "--proxy") as client:
        figures["`proxy` call, ms"] = median_ms(
            lambda: client.text(
                "proxy", action="call", type="tool", path="first_echo", args={"text": "marco"}
            ),
            "marco",
            501,
        )
    agent = {
        "agent_name": "a",
        "llm_provider": "openai",
        "llm_model": "m",
        "llm_base_url": f"http://127.0.0.1:{port}",
    }
    (world.project / "a.json").write_text(json.dumps(agent | {"servers": names(count)}))
    with harness.Client(world, "subagent", "--config", "a.json", "--server-mode") as client:
        figures["Sub-agent, two steps of an instant model, ms"] = median_ms(
            lambda: client.text("ask", prompt="go"), "marco", 11
        )
        figures["Peak memory of the sub-agent, MB"] = peak_mb(client.child)
    return figures


def print_table(columns):
    print("| Measure |", " | ".join(columns), "|\n|---" + "|---" * len(columns) + "|")
    for row in next(iter(columns.values())):
        print(
            f"| {row} |",
            " | ".join(f"{column[row]:,.{2 if column[row] < 10 else 0}f}" for column in columns.values()),
            "|",
        )
    print()


def main():
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    code, others = {}, {}
    for count in (20, 200):
        with stocked(count) as world:
            if count == 20:
                code["maco 0.1.7, unsandboxed"] = maco(world)
                code["mcpsmgr, first start"] = our_code_mode(world)
            world.run("tools", "--trust")
            code[f"mcpsmgr, {count * 25:,} tools"] = our_code_mode(world)
            others[f"{count * 25:,} tools"] = other_modes(world, count, model.server_port)
    print_table(code)
    print_table(others)


if __name__ == "__main__":
    main()
