"""Each real agent connects to what mcpsmgr wrote for it. The server accepts nothing but the exact secret."""

import shutil
import subprocess
from functools import partial

from harness import FIXTURE, ROOT, running, scratch, tally

AGENTS = [
    "claude-code",
    "codex",
    "gemini-cli",
    "opencode",
    "kimi-code",
    "openclaw",
    "hermes-agent",
    "copilot-cli",
    "qwen-code",
]
# These would corrupt an awkward value, and do not hand their environment to the launcher either.
WITHOUT_ENVIRONMENT = ["gemini-cli", "hermes-agent"]
AWKWARD = 'pa$word "quoted" it\'s ${HOME} \\n end'
SECRETS = {"stored": AWKWARD, "exported": "plain-token-123", "exported-awkward": AWKWARD}


def connects(agent, transport, kind):
    secret = SECRETS[kind]
    with scratch(**({} if kind == "stored" else {"API_TOKEN": secret})) as world:
        (expected := world.root / "expected").write_text(secret)
        with running(FIXTURE, "--http", "--expect", expected, stdout=subprocess.PIPE) as server:
            base = server.stdout.readline().strip()
            header = ["--header", "Authorization: Bearer ${API_TOKEN}"]
            launch = {
                "stdio": ["--env", "API_TOKEN=${API_TOKEN}", "--", FIXTURE, "--expect", expected],
                "http": ["--url", f"{base}/mcp", *header],
                "sse": ["--url", f"{base}/sse", *header],
            }[transport]
            add = ["add", "--name", "probe", "-a", agent, "-y"]
            must_be_stored = kind == "exported-awkward" and agent in WITHOUT_ENVIRONMENT
            if must_be_stored:
                refusal = world.attempt(*add, *launch)
                assert refusal.returncode == 1 and "--var API_TOKEN" in refusal.stderr, refusal.stderr
            value = ["--var", f"API_TOKEN={secret}"] if kind == "stored" or must_be_stored else []
            world.run(*add, *value, *launch)
            for path in (*world.home.rglob("*"), *world.project.rglob("*")):
                if path.is_file() and "private" not in path.parts:
                    assert secret[:7] not in path.read_text(), f"{path} holds the secret"
            world.assert_connects(agent, "probe")


def openclaw_is_repaired():
    with scratch() as world:
        shutil.copytree(ROOT / "fixtures/original-store/home", world.home, dirs_exist_ok=True)
        world.run("add", "--name", "probe", "-a", "openclaw", "-y", "--", FIXTURE)
        world.assert_connects("openclaw", "probe")


if __name__ == "__main__":
    tally(
        [
            *(
                (f"{agent} {transport} {kind}", partial(connects, agent, transport, kind))
                for kind in SECRETS
                for agent in AGENTS
                for transport in ("stdio", "http", "sse")
            ),
            ("openclaw repaired", openclaw_is_repaired),
        ]
    )
