"""One sign-in under load, and on a private network."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import BINARY, FIXTURE, Client, running, scratch, tally


@contextmanager
def provider(*options):
    """Yield a scratch home, the server's address, and a function that counts its grants by kind."""
    with scratch(BROWSER=f"{FIXTURE} --browse") as world:
        grants = world.root / "grants"
        with running(
            FIXTURE, "--http", "--oauth", "--grants", grants, *options, stdout=subprocess.PIPE
        ) as server:
            yield (
                world,
                server.stdout.readline().strip() + "/mcp",
                lambda: Counter(grants.read_text().split()),
            )


def twenty_processes_share_one_use_refresh_tokens():
    with provider("--token-life", "0") as (world, url, count_grants):
        world.run("install", "--name", "tracker", "--url", url)
        world.run("login", "tracker")

        def work(_):
            with Client(world, "run", "tracker") as client:
                return [client.text("echo") for _ in range(50)]

        with ThreadPoolExecutor(20) as pool:
            answers = [answer for answers in pool.map(work, range(20)) for answer in answers]
        grants = count_grants()
        assert all(answer.startswith("you are user 1@") for answer in answers)
        assert grants["refresh"] >= 1000 and grants["sign-in"] == 1 and not grants["revoked"], grants


def a_server_named_on_a_private_network_signs_in():
    """The address exists only in this network namespace, and the name only in a mount namespace."""
    subprocess.run(["ip", "address", "replace", "10.11.12.13/32", "dev", "lo"], check=True)
    with provider("--listen", "10.11.12.13", "--host", "mcp.corp.example") as (world, url, count_grants):
        (hosts := world.root / "hosts").write_text("127.0.0.1 localhost\n10.11.12.13 mcp.corp.example\n")
        world.run("install", "--name", "tracker", "--url", url)
        script = f'mount --bind {hosts} /etc/hosts && exec "$@"'
        argv = ["unshare", "-m", "sh", "-c", script, "-", BINARY, "login", "tracker"]
        done = subprocess.run(
            argv, env=world.env, cwd=world.project, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        assert count_grants() == {"sign-in": 1}


if __name__ == "__main__":
    checks = (twenty_processes_share_one_use_refresh_tokens, a_server_named_on_a_private_network_signs_in)
    tally([(check.__name__, check) for check in checks])
