"""The catalog's real servers lock, and start with no network. Real agents connect to locked servers.

`locked_catalog.py install` fills npm's and uv's caches, from which the checks then run offline.
"""

import json
import os
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cold_gateway import PACKAGE_SETTINGS, PATH, fill_runner_caches, mirror_settings
from harness import BINARY, ROOT, Client, family, scratch, tally

# The package mirror that CI uses lacks a dependency of each.
NOT_INSTALLABLE = ["mongodb", "postgres"]
VALUES = {"BRAVE_API_KEY": "BSA7x2Lm9Zr4", "GRAFANA_SERVICE_ACCOUNT_TOKEN": "glsa_7x2Lm9Zr4"}
AGENTS = ["claude-code", "codex", "gemini-cli"]


def local_servers():
    """Each catalog server that starts through npx or uvx, with its command line."""
    servers = {}
    for path in sorted((ROOT / "manifests/catalog").glob("*.json")):
        launch = json.loads(path.read_text())["agents"]["*"]["servers"][0]["config"]
        if launch.get("command") in ("npx", "uvx") and path.stem not in NOT_INSTALLABLE:
            servers[path.stem] = [launch["command"], *launch["args"]]
    return servers


def use_fixed_date(world):
    """With no age of its own, `lock` leaves the date to npm's and uv's settings."""
    (store := world.home / ".mcps-manager").mkdir()
    (store / "config.toml").write_text("[lock]\nmin_age_days = 0\n")


def install():
    """A server that lacks a variable is installed, and not started."""
    with scratch(**os.environ | PACKAGE_SETTINGS | mirror_settings() | {"PATH": PATH}) as world:
        world.env["HOME"] = str(world.home)
        use_fixed_date(world)
        for name, words in local_servers().items():
            world.run("install", "--name", name, "--env", "HELD=${NEVER_SET}", "--", *words)
        world.run("lock")
    # The benchmark starts them through npx and uvx too.
    fill_runner_caches(local_servers())


@contextmanager
def offline_machine():
    offline = {"NPM_CONFIG_OFFLINE": "true", "UV_OFFLINE": "1", "PATH": PATH}
    with scratch(**PACKAGE_SETTINGS, **mirror_settings(), **offline, **VALUES) as world:
        use_fixed_date(world)
        try:
            yield world
        finally:
            world.attempt("stop")


def locks_and_starts(name):
    with offline_machine() as world:
        world.run("add", name, "-a", "claude-code", "--lock", "-y")
        recorded = json.loads(world.run("info", name, "--json"))["lock"]
        assert recorded["tools-of"] and recorded["trees"], recorded
        # As a desktop app would start it, and without the caches that npx and uvx would need.
        world.env = {"HOME": str(world.home), "PATH": "/usr/bin:/bin", **VALUES}
        with Client(world, "run", name) as client:
            from_cache = client.catalog()
            assert family(client.child.pid) == [client.child.pid]
        with Client(world, "run", name, MCPSMGR_EAGER="1") as client:
            assert from_cache["tools/list"]["result"]["tools"]
            assert from_cache == client.catalog()
            program = Path(f"/proc/{client.child.pid}/exe").resolve()
            assert program != BINARY and program.name not in ("uv", "uvx"), program
        checks = json.loads(world.run("doctor", "--json"))["checks"]
        assert checks[-1]["tools"] > 0 and checks[-1]["findings"] == [], checks


def connects(agent):
    with offline_machine() as world:
        world.run("add", "memory", "time", "-a", agent, "--lock", "-y")
        # Without its caches, neither npx nor uvx could start anything here.
        world.extra = {}
        for name in ("memory", "time"):
            world.assert_connects(agent, name)
            # That was the launcher's answer. Now the server itself has to give it.
            world.run("edit", name, "--env", "MCPSMGR_EAGER=1", "-y")
            world.assert_connects(agent, name)


if __name__ == "__main__":
    if sys.argv[1:] == ["install"]:
        sys.exit(install())
    tally(
        [
            *((f"{name} locks and starts", partial(locks_and_starts, name)) for name in local_servers()),
            *((f"{agent} connects", partial(connects, agent)) for agent in AGENTS),
        ]
    )
