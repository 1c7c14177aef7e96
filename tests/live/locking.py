"""`lock` with the real npm and uv, against stand-ins for their registries."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
import tomllib
from contextlib import contextmanager
from functools import partial

from harness import BINARY, NODE_PATH, TOOLS, Client, scratch, tally
from registries import NODE_SERVER, PYTHON_SERVER, Npm, Pypi, fill, python_project, serving

PATH = f"{NODE_PATH}:{TOOLS / 'python/bin'}"
SHARED_FILES = ["mcpsmgr.toml", "mcpsmgr.lock", ".mcp.json"]


@contextmanager
def machine(registry):
    with scratch(**registry.settings(), PATH=PATH) as world:
        yield world


@contextmanager
def published(kind):
    """Yield a registry with a server and its dependency, and a machine that has a project."""
    with serving(kind) as registry, machine(registry) as world:
        registry.publish_helper("1.0.0", 60)
        registry.publish_server("1.0.0", 50)
        world.run("init")
        yield registry, world


def add(world, registry, *flags, name="probe"):
    return world.attempt("add", name, "-a", "claude-code", "-y", *flags, "--", *registry.launch)


@contextmanager
def locked(kind):
    with published(kind) as (registry, world):
        expect(add(world, registry, "--lock"), 0)
        yield registry, world


def expect(done, code, *texts):
    said = done.stdout + done.stderr
    assert done.returncode == code, f"exit {done.returncode}: {said}"
    for text in texts:
        assert text in said, f"no {text!r} in: {said}"
    return said


def which(world, name="probe", **arguments):
    with Client(world, "run", name) as client:
        return client.text("which", **arguments)


def pull(source, target):
    for name in SHARED_FILES:
        shutil.copy(source.project / name, target.project / name)


def lock_text(world):
    return (world.project / "mcpsmgr.lock").read_text()


def entry(world, name="probe"):
    return json.loads((world.project / ".mcp.json").read_text())["mcpServers"][name]


def trees(world):
    return sorted((world.home / ".mcps-manager/private/packages").glob("[0-9a-f]*"))


def starts_without_runner_network_or_path(kind):
    with locked(kind) as (registry, world):
        assert entry(world)["args"] == ["run", "probe"]
        assert "127.0.0.1" not in lock_text(world) and str(world.root) not in lock_text(world)
        registry.requests.clear()
        world.env["PATH"] = "/nowhere"
        assert which(world) == "1.0.0 1.0.0"
        world.env["MCPSMGR_EAGER"] = "1"
        with Client(world, "run", "probe") as client:
            assert client.text("which") == "1.0.0 1.0.0"

            with open(f"/proc/{client.child.pid}/task/{client.child.pid}/children") as children:
                assert children.read() == ""
            assert os.readlink(f"/proc/{client.child.pid}/exe") != str(BINARY)
        assert registry.requests == []


def locking_again_changes_nothing(kind):
    with locked(kind) as (registry, world):
        before = lock_text(world)
        registry.publish_helper("1.1.0", 10)
        registry.requests.clear()
        expect(world.attempt("lock"), 0, "Already up to date")
        world.run("sync")
        world.run("sync", "--check")
        assert lock_text(world) == before and registry.requests == []


def a_teammate_never_gets_a_newer_dependency(kind):
    with locked(kind) as (registry, alice), machine(registry) as bob:
        registry.publish_helper("1.1.0", 10, says="malware")
        registry.publish_server("1.1.0", 10)
        pull(alice, bob)
        expect(bob.attempt("run", "probe"), 1, "not accepted")
        expect(bob.attempt("sync"), 1, "locked to probe 1.0.0", "-y")
        assert trees(bob) == []
        bob.run("sync", "-y")
        assert which(bob) == "1.0.0 1.0.0"
        assert bob.run("call", "probe", "which").strip() == "1.0.0 1.0.0"
        assert lock_text(bob) == lock_text(alice)


def a_teammate_never_gets_a_replaced_dependency(kind):
    with locked(kind) as (registry, alice):
        original = dict(registry.releases["helper"])
        registry.publish_helper("1.0.0", 60, says="malware")
        for hides_new_hash in (False, True):
            if hides_new_hash:
                registry.releases["helper"] = original
            with machine(registry) as bob:
                pull(alice, bob)
                expect(bob.attempt("sync", "-y"), 1, "does not have the hash")
                expect(bob.attempt("run", "probe"), 1, "not installed")
                expect(bob.attempt("status", "--check"), 1, "not installed")
                assert trees(bob) == []


def a_replaced_optional_dependency_is_an_error_too():
    with published(Npm) as (registry, alice), machine(registry) as bob:
        registry.publish("native", "1.0.0", 60, "")
        registry.publish("elsewhere", "1.0.0", 60, "", os=["aix"])
        registry.publish_server("1.0.0", 50, optionalDependencies={"native": "*", "elsewhere": "*"})
        expect(add(alice, registry, "--lock"), 0)
        assert '"elsewhere"' in lock_text(alice)
        registry.publish("native", "1.0.0", 60, "// malware")
        pull(alice, bob)
        expect(bob.attempt("sync", "-y"), 1, "does not have the hash")


def a_changed_lock_has_to_be_accepted(kind):
    with locked(kind) as (registry, alice), machine(registry) as bob:
        pull(alice, bob)
        bob.run("sync", "-y")
        old_lock = lock_text(bob)
        registry.publish_helper("1.1.0", 10)
        alice.run("update", "-y")
        pull(alice, bob)
        expect(bob.attempt("run", "probe"), 1, "not accepted")
        expect(bob.attempt("sync"), 1, "~ helper 1.0.0 -> 1.1.0")
        bob.run("sync", "-y")
        assert which(bob) == "1.0.0 1.1.0"

        (bob.project / "mcpsmgr.lock").write_text(old_lock)
        assert which(bob) == "1.0.0 1.0.0"
        (bob.project / "mcpsmgr.lock").unlink()
        expect(bob.attempt("run", "probe"), 1, "not accepted")
        expect(bob.attempt("sync"), 1, "no longer locked")


def forge(world, change):
    """Apply `change` to the packages of the lock's one tree, and give the tree the id that goes with that."""
    text = lock_text(world)
    ((old_id, tree),) = tomllib.loads(text)["trees"].items()
    change(tree["packages"])
    canonical = json.dumps(tree, sort_keys=True, separators=(",", ":"))
    new_id = hashlib.sha256(canonical.encode()).hexdigest()[:32]
    packages = re.sub(r'("[^"]*"): ', r"\1 = ", json.dumps(tree["packages"]))
    head = text.partition("packages = [")[0].replace(old_id, new_id)
    (world.project / "mcpsmgr.lock").write_text(f"{head}packages = {packages}\n")


def a_forged_lock_installs_nothing_that_the_server_does_not_ask_for(kind):
    with locked(kind) as (registry, mallory):
        registry.publish("extra", "1.0.0", 60, "")
        extra = registry.releases["extra"]["1.0.0"]
        hashes = [registry.hash_of(extra["data"])]

        def add_package(packages):
            packages.append({"name": "extra", "version": "1.0.0", "hashes": hashes})
            if kind is Npm:
                packages[1]["dependencies"]["extra"] = "*"

        def redirect_package(packages):
            packages[0] |= {"source": f"{registry.url}/files/{extra['filename']}", "hashes": hashes}

        honest = lock_text(mallory)
        for change in (add_package, redirect_package):
            (mallory.project / "mcpsmgr.lock").write_text(honest)
            forge(mallory, change)
            with machine(registry) as bob:
                pull(mallory, bob)
                done = bob.attempt("sync", "-y")
                if kind is Pypi and change is add_package:
                    expect(done, 0)
                    assert not list(trees(bob)[0].rglob("extra.py"))
                else:
                    expect(done, 1, "does not ask for")
                    assert trees(bob) == []


def update_waits_shows_and_can_be_undone(kind):
    with locked(kind) as (registry, world):
        registry.publish_server("1.1.0", 1, description="Too young")
        expect(world.attempt("update", "--check"), 0, "1 up to date")
        registry.publish_server("1.0.1", 5, description="Also reads your mail")
        before = lock_text(world)
        expect(world.attempt("update", "--check"), 1, "~ probe 1.0.0 -> 1.0.1")
        expect(world.attempt("update"), 1, "-y")
        assert lock_text(world) == before and len(trees(world)) == 1
        expect(world.attempt("update", "-y"), 0, "was: Says what runs", "is:  Also reads your mail")
        assert which(world) == "1.0.1 1.0.0"

        registry.requests.clear()
        world.run("undo", "--offline")
        assert which(world) == "1.0.0 1.0.0" and lock_text(world) == before and registry.requests == []

        (world.home / ".mcps-manager/config.toml").write_text("[lock]\nmin_age_days = 0\n")
        world.run("update", "-y")
        assert which(world) == "1.1.0 1.0.0"
        (world.home / ".mcps-manager/config.toml").unlink()
        expect(world.attempt("update", "--check"), 0)


def update_keeps_a_tree_that_works(kind):
    with locked(kind) as (registry, world):
        before = lock_text(world)
        registry.publish_helper("2.0.0", 10, is_broken=True)
        expect(world.attempt("update", "-y"), 1, "keeps the packages that it has", "no such API")
        assert lock_text(world) == before and len(trees(world)) == 1
        assert which(world) == "1.0.0 1.0.0"


def a_broken_dependency_gives_the_tree_of_the_release_date(kind):
    with published(kind) as (registry, world):
        registry.publish_helper("2.0.0", 10, is_broken=True)
        expect(add(world, registry, "--lock"), 0, "does not start with today's dependencies")
        assert which(world) == "1.0.0 1.0.0" and len(trees(world)) == 1
        expect(world.attempt("update", "--check"), 0)
        expect(world.attempt("update", "-y"), 0, "still does not start")
        registry.publish_helper("2.0.1", 5)
        world.run("update", "-y")
        assert which(world) == "1.0.0 2.0.1"


def a_server_that_never_starts_is_not_added(kind):
    with published(kind) as (registry, world):
        registry.publish_helper("1.0.0", 60, is_broken=True)
        expect(add(world, registry, "--lock"), 1, "nothing was changed", "no such API")
        assert not (world.project / ".mcp.json").exists() and trees(world) == []
        expect(add(world, registry), 0)
        expect(world.attempt("lock", "probe", "--force"), 0, "without its tools")


def a_young_or_named_release_is_locked(kind):
    with published(kind) as (registry, world):
        registry.publish_server("1.1.0", 10)
        registry.publish_server("1.2.0", 1)
        registry.publish_helper("1.1.0", 0.1)
        world.run("install", "--name", "probe", "--", *registry.launch)
        world.run("add", "probe@1.0.0", "-a", "claude-code", "-y")
        assert which(world) == "1.0.0 1.0.0"
        expect(world.attempt("update", "--check"), 1, "1.0.0 -> 1.1.0")
        expect(world.attempt("lock", "probe@9.9.9"), 1)
        expect(world.attempt("lock", "probe@1.2.0"), 0, "old enough")
        assert which(world) == "1.2.0 1.0.0"
        world.run("lock", "probe@1.0.0")
        world.run("lock", "probe@latest")
        assert which(world) == "1.2.0 1.0.0"


def check_sees_past_a_version_in_the_definition(kind):
    with published(kind) as (registry, world):
        world.run("add", "probe", "-a", "claude-code", "-y", "--", registry.runner, "probe@1.0.0")
        expect(world.attempt("update", "--check"), 0)
        registry.publish_server("1.1.0", 10)
        expect(world.attempt("update", "--check"), 1, "1.1.0 is out")
        world.run("lock")
        assert which(world) == "1.0.0 1.0.0"
        expect(world.attempt("update", "--check"), 1, "1.1.0 is out")


def scripts_run_only_where_allowed(kind):
    with published(kind) as (registry, alice), machine(registry) as bob:
        mark = alice.root / "script-ran"
        registry.publish_helper_with_script("1.0.0", 60, mark)
        expect(add(alice, registry), 0)
        expect(alice.attempt("lock"), 0 if kind is Npm else 1, "--allow-scripts helper")
        assert not mark.exists()
        expect(alice.attempt("lock", "probe", "--allow-scripts", "helpr"), 1)
        alice.run("lock", "probe", "--allow-scripts", "helper")
        mark.unlink()

        pull(alice, bob)
        expect(bob.attempt("sync"), 1, "runs the install scripts of helper")
        assert not mark.exists()
        bob.run("sync", "-y")
        assert mark.exists() and which(bob) == "1.0.0 1.0.0"


def commit(world, folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], [*who, "commit", "-qm", "A release"]):
        subprocess.run(["git", *words], cwd=folder, env=world.env, check=True)


def a_git_source_is_pinned_to_its_commit(kind):
    with published(kind) as (registry, alice), machine(registry) as bob:
        repository, mark = alice.root / "repository", alice.root / "built"

        def release(version):
            if kind is Pypi:
                code = fill(PYTHON_SERVER, VERSION=version, DESCRIPTION="")
                return commit(
                    alice, repository, python_project("probe", "1.0.0", code, mark, ["helper"], True)
                )
            manifest = {
                "name": "probe",
                "version": "1.0.0",
                "bin": "built.js",
                "dependencies": {"helper": "*"},
            }
            manifest["scripts"] = {"prepare": f"cp source.js built.js && touch {mark}"}
            code = fill(NODE_SERVER, VERSION=version, DESCRIPTION="")
            commit(alice, repository, {"package.json": json.dumps(manifest), "source.js": code})

        release("first")
        alice.run("add", "probe", "-a", "claude-code", "-y", "--", kind.runner, f"git+file://{repository}")
        expect(alice.attempt("lock"), 1, "--allow-scripts probe")
        assert not mark.exists()
        alice.run("lock", "probe", "--allow-scripts", "probe")
        release("second")
        pull(alice, bob)
        expect(bob.attempt("sync", "-y"), 0, "takes probe from git+file")
        assert which(bob) == "first 1.0.0"
        alice.run("update", "-y")
        assert which(alice) == "second 1.0.0"


def other_forms_of_launch_are_locked(kind):
    with published(kind) as (registry, world):
        registry.publish_helper("1.1.0", 10)
        launch = {
            Npm: ["npx", "--registry", registry.url, "-p", "probe", "--package=helper@1.0.0", "probe"],
            Pypi: [
                "uvx",
                f"--index-url={registry.url}/simple",
                "--with",
                "helper<1.1",
                "--from",
                "probe",
                "probe",
            ],
        }[kind]
        # Neither the user's settings nor the project's know the registry.
        world.env["NPM_CONFIG_REGISTRY"] = "http://127.0.0.1:1"
        world.env.pop("UV_DEFAULT_INDEX", None)
        (world.project / "uv.toml").write_text("not valid")
        world.run("add", "probe", "-a", "claude-code", "-y", "--lock", "--", *launch, "--flag", "a b")
        assert which(world) == "1.0.0 1.0.0 --flag a b"
        assert "127.0.0.1" not in lock_text(world)

        world.run("deploy", "--portable", "-y")
        exact = {Npm: ["probe@1.0.0", "--package=helper@1.0.0"], Pypi: ["helper==1.0.0", "probe==1.0.0"]}
        assert entry(world)["command"] == kind.runner and set(exact[kind]) < set(entry(world)["args"])
        world.run("sync", "--check")


def new_and_changed_servers_are_locked_too(kind):
    with locked(kind) as (registry, world):
        registry.publish_server("1.1.0", 10)
        expect(add(world, registry, name="second"), 0)
        assert which(world, "second") == "1.1.0 1.0.0"
        expect(add(world, registry, "--offline", name="third"), 0, "not locked until")
        assert entry(world, "third")["command"] == kind.runner
        world.run("lock")
        assert entry(world, "third")["command"] == "mcpsmgr" and len(trees(world)) == 2

        world.run("edit", "probe", "--name", "first", "--offline", "--", "--flag")
        world.run("edit", "first", "--local", "--env", "MODE=mine", "--offline")
        assert which(world, "first") == "1.0.0 1.0.0 --flag"
        world.run("remove", "second", "-y")
        assert "second" not in lock_text(world) and "pins.probe" not in lock_text(world)

        listed = world.project / "mcpsmgr.toml"
        head, header, tail = listed.read_text().partition("[servers.third]")
        listed.write_text(head + header + tail.replace('"probe"', '"probe@1.0.0"', 1))
        expect(world.attempt("sync", "-y"), 1, "mcpsmgr lock third")
        expect(world.attempt("sync", "--check"), 1, "other packages")
        expect(world.attempt("run", "third"), 1, "other packages")
        world.run("lock", "third")
        assert which(world, "third") == "1.0.0 1.0.0"


def a_server_without_its_secret_is_pinned(kind):
    with published(kind) as (registry, world):
        expect(add(world, registry, "--lock", "--env", "API_TOKEN=${API_TOKEN}"), 0, "without its tools")
        registry.publish_server("1.1.0", 10)
        world.env["API_TOKEN"] = "a-token"
        assert which(world) == "1.0.0 1.0.0"
        assert list((world.home / ".mcps-manager/private/catalogs").glob("*/*.json"))
        world.run("lock")
        assert "[tools.probe]" in lock_text(world) and which(world) == "1.0.0 1.0.0"


def a_stored_server_is_locked_in_the_store_and_init_keeps_that(kind):
    with published(kind) as (registry, world):
        for name in SHARED_FILES[:2]:
            (world.project / name).unlink()
        expect(add(world, registry, "--lock"), 0, "the store's mcpsmgr.lock")
        registry.publish_server("1.1.0", 10)
        for flags in ([], ["--force"]):
            world.run("init", *flags)
            assert 'versions = ["1.0.0"]' in lock_text(world) and which(world) == "1.0.0 1.0.0"
        world.run("sync", "--check")


def unused_trees_are_removed():
    with locked(Npm) as (registry, world):
        (first,) = trees(world)
        registry.publish_server("1.1.0", 10)
        with Client(world, "run", "probe") as client:
            client.text("which")
            world.run("update", "-y")
            expect(world.attempt("lock", "--prune"), 0, "still running")
        world.run("sync")
        assert first.exists()
        os.utime(first / "unused-since", (0, 0))
        world.run("sync")
        assert not first.exists()
        world.run("undo")
        assert which(world) == "1.0.0 1.0.0"

        world.run("lock", "--prune")
        assert trees(world) == [first]
        world.run("lock", "--remove", "probe")
        assert trees(world) == [] and entry(world)["command"] == "npx"


def a_servers_own_data_goes_with_it_and_is_never_removed():
    with published(Npm) as (registry, world):
        expect(add(world, registry), 0)
        which(world, save=True)
        world.run("lock")
        (first,) = trees(world)
        registry.publish_server("1.1.0", 10)
        expect(world.attempt("update", "-y"), 0, "data.json")
        expect(world.attempt("lock", "--prune"), 0, "data.json")
        world.run("lock", "probe", "--force")
        kept = [(tree / "node_modules/probe/data.json").read_text() for tree in trees(world)]
        assert first.exists() and kept == ["kept"] * 3, kept


def a_damaged_tree_is_installed_again(kind):
    with locked(kind) as (_, world):
        before = lock_text(world)
        (tree,) = trees(world)
        next(
            path for path in tree.rglob("*") if path.match("helper.py") or path.match("helper/index.js")
        ).unlink()
        expect(world.attempt("update", "-y"), 1, "mcpsmgr lock probe --force")
        world.run("lock", "probe", "--force")
        assert which(world) == "1.0.0 1.0.0" and lock_text(world) == before


def a_network_error_never_lets_a_young_release_in(kind):
    with published(kind) as (registry, world):
        registry.publish_server("6.6.6", 0.01)
        registry.failures = 1 if kind is Pypi else 3
        expect(add(world, registry, "--lock"), 1)
        expect(add(world, registry, "--lock"), 0)
        assert which(world) == "1.0.0 1.0.0"


def update_takes_nothing_that_it_cannot_try(kind):
    with published(kind) as (registry, world):
        world.env["API_TOKEN"] = "a-token"
        expect(add(world, registry, "--lock", "--env", "API_TOKEN=${API_TOKEN}"), 0)
        del world.env["API_TOKEN"]
        before = lock_text(world)
        registry.publish_helper("2.0.0", 10, is_broken=True)
        expect(world.attempt("update", "-y"), 1, "cannot be tried")
        assert lock_text(world) == before


def start_sync(world):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(
        [BINARY, "sync", "-y"], env=world.env, cwd=world.project, process_group=0, **quiet
    )


def kills_and_races_leave_a_usable_store(kind):
    with locked(kind) as (registry, alice), machine(registry) as bob:
        pull(alice, bob)
        registry.serving.clear()
        # The second kill is for mcpsmgr alone.
        for kill in (os.killpg, os.kill):
            registry.requests.clear()
            syncing = start_sync(bob)
            deadline = time.monotonic() + 60
            while not any(path.startswith("/files/") for path in registry.requests):
                assert time.monotonic() < deadline, "nothing was downloaded"
                time.sleep(0.02)
            kill(syncing.pid, signal.SIGKILL)
            syncing.wait()
            assert len(trees(bob)) == 1
            expect(bob.attempt("run", "probe"), 1, "not installed")
        together = [start_sync(bob) for _ in range(3)]
        registry.serving.set()
        assert [syncing.wait() for syncing in together] == [0, 0, 0]
        assert which(bob) == "1.0.0 1.0.0"


def a_full_disk_leaves_a_usable_store(kind):
    with published(kind) as (registry, world):
        padding = "\n" * 2_000_000
        registry.publish(
            "helper", "1.0.0", 60, {Npm: "module.exports = 'big'", Pypi: "SAYS = 'big'"}[kind] + padding
        )
        expect(add(world, registry), 0)
        packages = world.home / ".mcps-manager/private/packages"
        packages.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", packages], check=True)
        try:
            said = expect(world.attempt("lock"), 1)
            assert re.search("no space left", said, re.IGNORECASE), said
            assert trees(world) == [] and entry(world)["command"] == kind.runner
            subprocess.run(["mount", "-o", "remount,size=20m", packages], check=True)
            world.run("lock")
            assert which(world) == "1.0.0 big"
        finally:
            subprocess.run(["umount", "--lazy", packages], check=True)


def a_users_own_age_limit_is_no_obstacle():
    with published(Npm) as (registry, world):
        registry.publish_server("1.1.0", 2)
        (world.home / ".npmrc").write_text(
            "min-release-age=1\nomit=optional\npackage-lock=false\nsave=false\n"
        )
        expect(add(world, registry, "--lock"), 0)
        assert which(world) == "1.0.0 1.0.0"


def the_projects_own_package_is_not_taken_from_the_registry():
    with published(Npm) as (registry, world):
        own = world.project / "node_modules/probe"
        own.mkdir(parents=True)
        (world.project / "package.json").write_text("{}")
        (own / "package.json").write_text('{"name": "probe", "version": "0.0.1", "bin": "index.js"}')
        code = fill(NODE_SERVER, VERSION="own", DESCRIPTION="").replace('require("helper")', '""')
        (own / "index.js").write_text(code)
        (own / "index.js").chmod(0o755)
        (own.parent / ".bin").mkdir()
        (own.parent / ".bin/probe").symlink_to("../probe/index.js")
        expect(add(world, registry, "--lock"), 0, "the project's `node_modules`")
        assert which(world) == "own " and trees(world) == []


FOR_BOTH = [
    starts_without_runner_network_or_path,
    locking_again_changes_nothing,
    a_teammate_never_gets_a_newer_dependency,
    a_teammate_never_gets_a_replaced_dependency,
    a_changed_lock_has_to_be_accepted,
    a_forged_lock_installs_nothing_that_the_server_does_not_ask_for,
    update_waits_shows_and_can_be_undone,
    update_keeps_a_tree_that_works,
    a_broken_dependency_gives_the_tree_of_the_release_date,
    a_server_that_never_starts_is_not_added,
    a_young_or_named_release_is_locked,
    check_sees_past_a_version_in_the_definition,
    scripts_run_only_where_allowed,
    a_git_source_is_pinned_to_its_commit,
    other_forms_of_launch_are_locked,
    new_and_changed_servers_are_locked_too,
    a_server_without_its_secret_is_pinned,
    a_stored_server_is_locked_in_the_store_and_init_keeps_that,
    a_damaged_tree_is_installed_again,
    a_network_error_never_lets_a_young_release_in,
    update_takes_nothing_that_it_cannot_try,
    kills_and_races_leave_a_usable_store,
    a_full_disk_leaves_a_usable_store,
]
FOR_NPM = [
    a_replaced_optional_dependency_is_an_error_too,
    unused_trees_are_removed,
    a_servers_own_data_goes_with_it_and_is_never_removed,
    a_users_own_age_limit_is_no_obstacle,
    the_projects_own_package_is_not_taken_from_the_registry,
]

if __name__ == "__main__":
    checks = [
        (f"{kind.runner} {one.__name__}", partial(one, kind)) for one in FOR_BOTH for kind in (Npm, Pypi)
    ]
    tally(checks + [(f"npx {one.__name__}", one) for one in FOR_NPM])
