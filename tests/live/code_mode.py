"""Code mode, with real bubblewrap and Python."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

from harness import FIXTURE, Client, scratch, tally

AWKWARD_SERVER = r'''
import json, sys
names = ["class", "from", 'a"b\\', "_call", "**x"]
schema = {"properties": {name: {"enum": ['"""', "x"], "description": '"""\\'} for name in names}}
tools = [{"name": name, "description": '"""\nraise SystemExit("ran")\n"""\0\\', "inputSchema": schema}
         for name in ("import", 'x"); print("ran', "../../up", "__init__")]
for message in map(json.loads, sys.stdin):
    result = {"initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
              "tools/list": {"tools": tools}, "tools/call": {"structuredContent": message.get("params")}}
    result = result.get(message["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
'''


@contextmanager
def sandbox(*options, settings=""):
    with scratch(EXPORTED_TOKEN="hunter3", HTTPS_PROXY="http://me:hunter4@127.0.0.1:1") as world:
        world.run("install", "--name", "my-server", "-e", "API_TOKEN=hunter2-hunter2", "--", FIXTURE)
        (world.home / ".mcps-manager/config.toml").write_text(settings)
        with Client(world, "serve", "--mode", "code", *options) as client:
            yield world, partial(client.text, "bash"), partial(client.text, "code_execute")


def images_come_out():
    with scratch() as world:
        world.run("install", "--name", "camera", "--", FIXTURE, "--tools", "picture")
        code = """
import tools
from tools.camera import picture
for _ in range(5):
    picture()
tools.show_image(b"GIF89a")
"""
        with Client(world, "serve", "--mode", "code") as client:
            text, *images = client.request("tools/call", name="code_execute", arguments={"code": code})[
                "content"
            ]
        assert text["text"] == "[2 earlier images left out]", text
        assert [image["mimeType"] for image in images] == ["image/png"] * 3 + ["image/gif"]


def a_killed_gateways_folder_goes_at_the_next_start():
    with scratch() as world:
        folders = world.home / ".mcps-manager/private/scratch"
        with (
            Client(world, "serve", "--mode", "code") as living,
            Client(world, "serve", "--mode", "code") as killed,
        ):
            killed.text("bash", command="mkdir -p d/e && chmod 555 d")
            killed.child.kill()
            killed.child.wait()
            with Client(world, "serve", "--mode", "code"):
                assert len(list(folders.iterdir())) == 2
            assert living.text("bash", command="echo here") == "here"
        assert not list(folders.iterdir())


def tools_are_functions(*options, settings=""):
    with sandbox(*options, settings=settings) as (_, bash, execute):
        assert "count: int | None = None" in bash(command="cat $PYTHONPATH/tools/my_server/echo.py")
        code = """
import sys, tools
from tools.my_server.echo import echo as direct
from tools.my_server import echo, fail, inspect, sleep
print(direct is echo, echo(count=2), inspect().tool, repr(sleep()), sys.argv[1:])
try: fail()
except tools.ToolError as error: print(error)
"""
        assert (
            text := execute(code=code, args=["-x"])
        ) == "True {'count': 2} inspect '' ['-x']\nit went wrong", text
        text = execute(
            code="from tools.my_server import *\nprint(echo(region='r'))\n1/0", filename="lib/a.py"
        )
        assert "lib/a.py" in text and "1/0" in text and text.endswith("[exit status: 1]"), text
        assert bash(command="python3 lib/a.py 2>/dev/null || true") == "{'region': 'r'}"
        assert bash(command="yes | head -1") == "y"
        assert "must lie in the workspace" in execute(code="", filename="../a.py")


def calls_run_at_the_same_time():
    with sandbox() as (_, _, execute):
        code = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
from tools.my_server import echo, sleep
threading.Thread(target=lambda: sleep(ms=600_000), daemon=True).start()
print(list(ThreadPoolExecutor(32).map(lambda n: echo(count=n)["count"], range(500))) == list(range(500)))
"""
        assert (text := execute(code=code)) == "True", text


def the_sandbox_is_closed():
    with sandbox() as (world, bash, execute), world.serving("--no-auth") as url:
        health = url.replace("/mcp", "/healthz")
        assert "refused" in execute(code=f"import urllib.request as u; u.urlopen({health!r})")
        assert "No such file" in bash(command=f"ls {world.home}")
        assert "hunter" not in bash(command="env; cat /proc/*/environ")
        assert bash(command="touch /workspace/macosdk/x /usr/x /x /dev/x").count("Read-only") == 4


def limits_hold_and_the_next_call_works():
    with sandbox(settings="[code]\nmemory_mb = 200") as (_, bash, execute):
        text = bash(command="echo before; setsid sleep 98765 & sleep 60", timeout=1)
        assert text.startswith("before\n[stopped after 1 s"), text
        assert execute(code="print('before')\nwhile True: pass", timeout=1).startswith("before")
        assert (
            subprocess.run(["pgrep", "-xf", "sleep 98765"], capture_output=True, check=False).returncode == 1
        )
        assert "MemoryError" in execute(code="x = bytearray(400 << 20)")
        text = bash(command="seq 3000000")
        assert len(text) < 50_000 and text.endswith("3000000")


def the_sdk_follows_the_catalog_and_curation():
    with sandbox() as (world, bash, execute):
        assert "inspect.py" in bash(command="ls macosdk/tools/my_server")
        world.run("curate", "my-server", "--hide", "inspect", "--rename", "echo=say")
        deadline = time.monotonic() + 60
        while "say.py" not in (listing := bash(command="ls macosdk/tools/my_server")):
            assert time.monotonic() < deadline
        assert "inspect" not in listing
        assert "Unknown tool" in execute(code="import tools; tools._call('my-server_inspect', {}, {})")


def names_and_descriptions_stay_text():
    with scratch() as world:
        (world.project / "s.py").write_text(AWKWARD_SERVER)
        world.run("install", "--name", "def", "--", sys.executable, "s.py")
        code = """
import json, tools.def_ as server
calls = [getattr(server, name)(class_="x", a_b_='y', call=None) for name in server.__all__]
print(json.dumps({call.name: call.arguments for call in calls}))
"""
        with Client(world, "serve", "--mode", "code") as client:
            text = client.text("code_execute", code=code)
        expected = dict.fromkeys(
            ("import", 'x"); print("ran', "../../up", "__init__"), {"class": "x", 'a"b\\': "y"}
        )
        assert text.startswith("{") and json.loads(text) == expected, text


TEMPLATE = """[code]
provider = "mine"
providers.mine = ["bwrap", "--unshare-pid", "--ro-bind", "/usr", "/usr", "--ro-bind", "/bin", "/bin",
  "--ro-bind", "/lib", "/lib", "--ro-bind-try", "/lib64", "/lib64", "--dev", "/dev", "--tmpfs", "/tmp",
  "--bind", "{workspace}", "/workspace", "--ro-bind", "{sdk}", "/workspace/macosdk"]
"""

if __name__ == "__main__":
    checks = (
        tools_are_functions,
        calls_run_at_the_same_time,
        the_sandbox_is_closed,
        limits_hold_and_the_next_call_works,
        the_sdk_follows_the_catalog_and_curation,
        names_and_descriptions_stay_text,
        images_come_out,
        a_killed_gateways_folder_goes_at_the_next_start,
    )
    tally(
        [
            *((check.__name__, check) for check in checks),
            ("local provider", partial(tools_are_functions, "--provider", "local")),
            ("template provider", partial(tools_are_functions, settings=TEMPLATE)),
        ]
    )
