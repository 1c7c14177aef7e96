"""The official conformance suite: server scenarios through the gateway, and client scenarios on `call`."""

import re
import subprocess
import sys
from functools import partial

from harness import FIXTURE, NODE_BIN, ROOT, scratch, tally

REVISIONS = ("2025-11-25", "2026-07-28")
REQUIREMENTS = NODE_BIN.parent / "@modelcontextprotocol/conformance/requirements"
# It wants its question under the key `user_name`. A legacy server's request has no key, so we make one up.
UNBRIDGEABLE = {"input-required-result-basic-elicitation"}


def required(revision, side):
    section = re.search(
        rf"^{side}:\n((?:[ #].*\n|\n)*)", (REQUIREMENTS / f"{revision}.yaml").read_text(), re.M
    )
    return re.findall(r"^  - (\S+)", section[1], re.M)


def suite(world, *args):
    return subprocess.run(
        [NODE_BIN / "conformance", *args],
        env=world.env,
        cwd=world.project,
        text=True,
        capture_output=True,
        check=False,
    )


def run_on_new_gateway(upstream, *args):
    with scratch() as world:
        world.run("install", "--name", "fixture", "--", FIXTURE, "--conformance", f"--{upstream}")
        with world.serving("--no-auth", "--no-prefix") as url:
            return suite(world, "server", "--url", url, *args)


def serves(revision, upstream):
    output = run_on_new_gateway(upstream, "--requirements", revision).stdout
    failed = set(required(revision, "server")) - set(re.findall(r"^✓ (\S+):", output, re.M))
    if (revision, upstream) != ("2026-07-28", "legacy"):
        assert not failed, failed
        return
    # Once a legacy server has asked for roots, a client without a session is asked for its own before each
    # call. The protocol allows that, but these scenarios expect their own question first, so they run alone.
    assert all(scenario.startswith("input-required-") for scenario in failed), failed
    for scenario in failed:
        alone = run_on_new_gateway(upstream, "--scenario", scenario, "--spec-version", revision)
        assert (alone.returncode != 0) == (scenario in UNBRIDGEABLE), f"{scenario}: {alone.stdout}"


def signs_in(revision, scenario):
    with scratch() as world:
        command = f"{sys.executable} {ROOT / 'tests/live/oauth_client.py'}"
        done = suite(
            world, "client", "--command", command, "--scenario", scenario, "--spec-version", revision
        )
    assert done.returncode == 0, "\n".join(
        re.findall(r".*(?:FAILURE|WARNING|Error).*", done.stdout + done.stderr)
    )


if __name__ == "__main__":
    tally(
        [
            *(
                (f"{revision} client, {upstream} upstream", partial(serves, revision, upstream))
                for revision in REVISIONS
                for upstream in ("legacy", "modern")
            ),
            *(
                (f"{revision} {scenario}", partial(signs_in, revision, scenario))
                for revision in REVISIONS
                for scenario in required(revision, "client")
                if scenario.startswith("auth/")
            ),
        ]
    )
