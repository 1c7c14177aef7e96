"""Loopback stand-ins for npm's registry and for PyPI, with small MCP servers to publish on them.

Each server has one tool, `which`, that answers with its own version and what its dependency says.
"""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

NODE_SERVER = """#!/usr/bin/env node
const helper = require("helper");
const tools = [{ name: "which", description: DESCRIPTION, inputSchema: { type: "object" } }];
const greeting = { protocolVersion: "2025-06-18", capabilities: { tools: {} } };
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (params?.arguments?.save) require("fs").writeFileSync(__dirname + "/data.json", "kept");
  const text = [VERSION, helper, ...process.argv.slice(2)].join(" ");
  const result = {
    initialize: { ...greeting, serverInfo: { name: "s", version: "1" } },
    "tools/list": { tools },
    "tools/call": { content: [{ type: "text", text }] },
  }[method];
  const answer = result ? { result } : { error: { code: -32601, message: "unknown" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""

PYTHON_SERVER = """import json, sys
import helper

def main():
    tools = [{"name": "which", "description": DESCRIPTION, "inputSchema": {"type": "object"}}]
    for line in sys.stdin:
        request = json.loads(line)
        text = " ".join([VERSION, helper.SAYS, *sys.argv[1:]])
        greeting = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        result = {
            "initialize": {**greeting, "serverInfo": {"name": "s", "version": "1"}},
            "tools/list": {"tools": tools},
            "tools/call": {"content": [{"type": "text", "text": text}]},
        }.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""

# A build backend that needs nothing from an index. It leaves a mark, so that a test sees that it has run.
BUILD_BACKEND = """import base64, pathlib

def build_wheel(directory, config_settings=None, metadata_directory=None):
    pathlib.Path(MARK).touch()
    pathlib.Path(directory, NAME).write_bytes(base64.b64decode(WHEEL))
    return NAME
"""


def fill(template, **values):
    for name, value in values.items():
        template = template.replace(name, json.dumps(value))
    return template


def tar_of(files, folder):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def wheel_of(name, version, code, requires, program):
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {one}" for one in requires]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n" if program else "",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"]))
    return f"{name}-{version}-py3-none-any.whl", buffer.getvalue()


def python_project(name, version, code, mark, requires=(), program=False):
    """The files of a project that has to be built."""
    filename, wheel = wheel_of(name, version, code, requires, program)
    backend = fill(BUILD_BACKEND, MARK=str(mark), NAME=filename)
    return {
        "pyproject.toml": f"""[project]
name = "{name}"
version = "{version}"
dependencies = {json.dumps(list(requires))}
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
""",
        "backend.py": fill(backend, WHEEL=base64.b64encode(wheel).decode()),
    }


class Registry:
    """One stand-in for both. Releases are kept by name and version, and archives by their paths."""

    def __init__(self, url):
        self.url = url
        self.releases, self.archives, self.requests = {}, {}, []
        # This many of the next requests fail.
        self.failures = 0
        # While this is clear, a download hangs.
        self.serving = threading.Event()
        self.serving.set()

    def keep(self, name, version, days_ago, filename, data, **facts):
        time = (datetime.now(UTC) - timedelta(days=days_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.archives[f"/files/{filename}"] = data
        release = {"time": time, "filename": filename, "data": data, **facts}
        self.releases.setdefault(name, {})[version] = release

    def answer(self, path):
        if path in self.archives:
            self.serving.wait()
            return "application/octet-stream", self.archives[path]
        name = unquote(path).removeprefix("/simple").strip("/")
        if name not in self.releases:
            return None
        kind, document = self.describe(name)
        return kind, json.dumps(document).encode()


class Npm(Registry):
    runner = "npx"
    launch = ("npx", "-y", "probe")

    def settings(self):
        return {"NPM_CONFIG_REGISTRY": self.url}

    def hash_of(self, data):
        return "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()

    def publish(self, name, version, days_ago, code, **fields):
        manifest = {"name": name, "version": version, **fields}
        data = tar_of({"package.json": json.dumps(manifest), "index.js": code}, "package")
        self.keep(name, version, days_ago, f"{name}-{version}.tgz", data, manifest=manifest)

    def publish_server(self, version, days_ago, description="Says what runs", **fields):
        code = fill(NODE_SERVER, VERSION=version, DESCRIPTION=description)
        fields = {"bin": {"probe": "index.js"}, "dependencies": {"helper": "*"}} | fields
        self.publish("probe", version, days_ago, code, **fields)

    def publish_helper(self, version, days_ago, says=None, is_broken=False, **fields):
        code = (
            "throw new Error('no such API')"
            if is_broken
            else f"module.exports = {json.dumps(says or version)}"
        )
        self.publish("helper", version, days_ago, code, **fields)

    def publish_helper_with_script(self, version, days_ago, mark):
        self.publish_helper(version, days_ago, scripts={"postinstall": f"touch {mark}"})

    def describe(self, name):
        versions, times = {}, {}
        for version, release in self.releases[name].items():
            dist = {
                "tarball": f"{self.url}/files/{release['filename']}",
                "integrity": self.hash_of(release["data"]),
            }
            versions[version] = release["manifest"] | {"dist": dist}
            times[version] = release["time"]
        tags = {"latest": max(versions)}
        return "application/json", {"name": name, "dist-tags": tags, "versions": versions, "time": times}


class Pypi(Registry):
    runner = "uvx"
    launch = ("uvx", "probe")

    def settings(self):
        return {
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_HTTP_RETRIES": "0",
        }

    def hash_of(self, data):
        return "sha256:" + hashlib.sha256(data).hexdigest()

    def publish(self, name, version, days_ago, code, requires=(), program=False):
        self.keep(name, version, days_ago, *wheel_of(name, version, code, requires, program))

    def publish_server(self, version, days_ago, description="Says what runs"):
        code = fill(PYTHON_SERVER, VERSION=version, DESCRIPTION=description)
        self.publish("probe", version, days_ago, code, ["helper"], program=True)

    def publish_helper(self, version, days_ago, says=None, is_broken=False):
        code = "raise ImportError('no such API')" if is_broken else f"SAYS = {json.dumps(says or version)}"
        self.publish("helper", version, days_ago, code)

    def publish_helper_with_script(self, version, days_ago, mark):
        files = python_project("helper", version, f"SAYS = {json.dumps(version)}", mark)
        self.keep("helper", version, days_ago, f"helper-{version}.tar.gz", tar_of(files, f"helper-{version}"))

    def describe(self, name):
        files = [
            {
                "filename": release["filename"],
                "url": f"{self.url}/files/{release['filename']}",
                "hashes": {"sha256": hashlib.sha256(release["data"]).hexdigest()},
                "upload-time": release["time"],
            }
            for release in self.releases[name].values()
        ]
        return "application/vnd.pypi.simple.v1+json", {
            "meta": {"api-version": "1.1"},
            "name": name,
            "files": files,
        }


@contextmanager
def serving(kind):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            registry.requests.append(self.path)
            found = registry.answer(self.path)
            content_type, body = found or ("application/json", b"{}")
            registry.failures -= 1
            self.send_response(503 if registry.failures >= 0 else 200 if found else 404)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    registry = kind(f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield registry
    finally:
        registry.serving.set()
        server.shutdown()
        server.server_close()
