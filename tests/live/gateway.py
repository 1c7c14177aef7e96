"""The gateway among real programs: agents in front, the reference server behind, and nginx between."""

import http.client
import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import FIXTURE, NODE_BIN, Client, running, scratch, tally

from agents import AGENTS

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream replicas {{ server {0}; server {1}; }}
  server {{
    listen 127.0.0.1:{2};
    location /mcp {{ proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Host $host; }}
  }}
}}
"""


def request(address, method, params, token=None):
    """One stateless request; returns the status and the last message."""
    headers = {"content-type": "application/json", "mcp-protocol-version": "2026-07-28", "mcp-method": method}
    headers |= {"mcp-name": name} if (name := params.get("name") or params.get("uri")) else {}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": META}}
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request("POST", "/mcp", json.dumps(body), headers)
    reply = connection.getresponse()
    messages = re.findall(r"\{.*\}", reply.read().decode())
    return reply.status, json.loads(messages[-1]) if messages else None


def agent_connects(agent):
    with scratch() as world:
        world.run("add", "--name", "probe", "-a", agent, "-y", "--", FIXTURE)
        world.run("deploy", "--gateway", "-a", agent)
        world.assert_connects(agent, "mcpsmgr")


def agent_connects_over_http(agent):
    with scratch() as host:
        host.run("install", "--name", "probe", "--", FIXTURE)
        with host.serving() as url, scratch(TOKEN=host.run("auth", "token", "-q").strip()) as world:
            world.run("add", "hub", "--url", url, "-H", "Authorization: Bearer ${TOKEN}", "-a", agent, "-y")
            world.assert_connects(agent, "hub")


def everything_works():
    with scratch() as world:
        world.run("install", "--name", "all", "--", NODE_BIN / "mcp-server-everything")
        with world.serving("--no-auth") as url:

            def ask(method, **params):
                return request(url.split("/")[2], method, params)[1]["result"]

            assert "all_echo" in [tool["name"] for tool in ask("tools/list")["tools"]]
            assert (
                ask("tools/call", name="all_echo", arguments={"message": "hi"})["content"][0]["text"]
                == "Echo: hi"
            )
            assert ask("prompts/get", name="all_simple-prompt")["messages"]
            assert ask("resources/read", uri=ask("resources/list")["resources"][0]["uri"])["contents"]
            template = ask("resources/templates/list")["resourceTemplates"][0]["uriTemplate"]
            assert ask("resources/read", uri=re.sub(r"\{.*\}", "1", template))["contents"]


def replicas_survive_a_kill():
    clients, calls = 4, 400
    with scratch() as issuer, scratch() as one, scratch() as two, socket.socket() as spare:
        key, token = issuer.run("auth", "public-key"), issuer.run("auth", "token", "-q").strip()
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
        spare.close()
        for replica in (one, two):
            replica.run("install", "--name", "s", "--", FIXTURE)
        with one.serving(MCPSMGR_PUBLIC_KEY=key) as first, two.serving(MCPSMGR_PUBLIC_KEY=key) as second:
            (issuer.root / "nginx.conf").write_text(
                NGINX.format(first.split("/")[2], second.split("/")[2], port)
            )
            with running("nginx", "-p", issuer.root, "-c", "nginx.conf", "-e", "error.log"):
                while socket.socket().connect_ex(("127.0.0.1", port)):
                    time.sleep(0.02)
                served = []

                def load():
                    for _ in range(calls):
                        status, reply = request(
                            f"127.0.0.1:{port}", "tools/call", {"name": "s_inspect"}, token
                        )
                        served.append(
                            status == 200
                            and "result" in reply
                            and reply["result"]["structuredContent"]["pid"]
                        )

                threads = [threading.Thread(target=load) for _ in range(clients)]
                [thread.start() for thread in threads]
                while len(served) < calls and any(thread.is_alive() for thread in threads):
                    time.sleep(0.001)
                one.gateway.kill()
                [thread.join() for thread in threads]
    # Only a call that the killed replica had already taken may fail: nothing may send it twice.
    assert len(served) == clients * calls and served.count(False) <= clients, served.count(False)
    assert len(set(served[:calls])) == 2 and len(set(served[-calls:])) == 1


def a_stalled_reader_costs_little_memory_and_loses_nothing():
    """A thousand results of 1 MB each are asked for, and not read for a while."""
    with scratch() as world:
        world.run("install", "--name", "a", "--", FIXTURE, "--tools", "large")
        with Client(world, "serve") as client:
            for number in range(1000):
                call = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": "a_large"}}
                print(json.dumps(call), file=client.child.stdin, flush=True)
            time.sleep(3)
            assert all(len(client.child.stdout.readline()) > 1 << 20 for _ in range(1000))
            assert_stayed_small(client.child)


def a_stalled_http_session_costs_little_memory():
    with scratch() as world:
        world.run("install", "--name", "a", "--", FIXTURE, "--tools", "large")
        with world.serving("--no-auth") as url:

            def post(number, method, params, **headers):
                connection = http.client.HTTPConnection(url.split("/")[2])
                body = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
                connection.request("POST", "/mcp", body, {"Content-Type": "application/json", **headers})
                return connection

            session = post(0, "initialize", {}).getresponse().getheader("Mcp-Session-Id")
            call = {"name": "a_large", "arguments": {"megabytes": 8}}
            unread = [post(number, "tools/call", call, **{"Mcp-Session-Id": session}) for number in range(40)]
            time.sleep(6)
            assert_stayed_small(world.gateway)
            with ThreadPoolExecutor(len(unread)) as pool:
                sizes = pool.map(lambda connection: len(connection.getresponse().read()), unread)
                assert min(sizes) > 8 << 20


def assert_stayed_small(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak_mb = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    assert peak_mb < 100, f"{peak_mb} MB"


if __name__ == "__main__":
    tally(
        [
            ("server-everything", everything_works),
            ("stalled reader", a_stalled_reader_costs_little_memory_and_loses_nothing),
            ("stalled session", a_stalled_http_session_costs_little_memory),
            ("two replicas behind nginx", replicas_survive_a_kill),
            *((f"{agent} stdio", partial(agent_connects, agent)) for agent in AGENTS),
            *((f"{agent} http", partial(agent_connects_over_http, agent)) for agent in AGENTS),
        ]
    )
