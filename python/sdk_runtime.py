"""MCP tools as functions: `from tools.<server> import <tool>`.

A call returns the tool's structured content, else its text (parsed when it is JSON), and raises `ToolError`
when the tool fails. Calls from different threads run at the same time. The last images that tools return come
back with the script's output, and `tools.show_image(path)` adds one of your own.
"""

from __future__ import annotations

import _socket
import importlib
import json
import os
import sys
from types import ModuleType
from typing import Any, BinaryIO

_IMAGE_KINDS = {b"\x89PNG": "png", b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_idle: list[tuple[_socket.socket, BinaryIO]] = []
os.register_at_fork(after_in_child=_idle.clear)


class ToolError(Exception):
    """The tool, or its server, reported a failure."""


class Record(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class _Server(ModuleType):
    """Loads a tool's file on first use, and gives the function in place of its module."""

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self)["__all__"]:
            raise AttributeError(name)
        return getattr(importlib.import_module(f"{self.__name__}.{name}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, getattr(value, name) if isinstance(value, ModuleType) else value)


def _as_server(module: str) -> None:
    sys.modules[module].__class__ = _Server


def _exchange(request: bytes) -> bytes:
    try:
        connection, replies = _idle.pop()
    except IndexError:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.connect(os.environ["MCPSMGR_GATEWAY"])
        replies = open(connection.fileno(), "rb", closefd=False)
    connection.sendall(request + b"\n")
    reply = replies.readline()
    _idle.append((connection, replies))
    return reply


def show_image(image: str | os.PathLike[str] | bytes) -> None:
    """Return a PNG, JPEG, GIF or WebP image with the script's output. `image` is its path or its bytes."""
    import binascii

    if not isinstance(image, bytes):
        with open(image, "rb") as file:
            image = file.read()
    kinds = [kind for start, kind in _IMAGE_KINDS.items() if image.startswith(start)]
    if not kinds:
        raise ValueError("this is not a PNG, JPEG, GIF or WebP image")
    data = binascii.b2a_base64(image, newline=False).decode()
    item = {"type": "image", "data": data, "mimeType": f"image/{kinds[0]}"}
    _exchange(json.dumps({"content": [item]}).encode())


def _call(name: str, given: dict[str, Any], unless_none: dict[str, Any]) -> Any:
    arguments = {key: value for key, value in given.items() if value is not ...}
    arguments.update({key: value for key, value in unless_none.items() if value is not None})
    request = json.dumps({"name": name, "arguments": arguments}, allow_nan=False).encode()
    result = json.loads(_exchange(request), object_hook=Record)
    content = result.get("content") or []
    texts = [item.get("text", "") for item in content if item.get("type") == "text"]
    if result.get("isError"):
        raise ToolError("\n".join(texts) or json.dumps(result))
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    if len(texts) < len(content):
        return content
    try:
        return json.loads("\n".join(texts), object_hook=Record)
    except ValueError:
        return "\n".join(texts)
