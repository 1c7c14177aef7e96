"""Real agents and real git, in several projects. The server accepts nothing but its project's secret."""

import shutil
import subprocess
from functools import partial

from harness import AGENTS_DIR, BINARY, FIXTURE, scratch, tally

AGENTS = ["claude-code", "codex", "opencode"]
PROBE = ["--env", "API_TOKEN=${API_TOKEN}", "--", FIXTURE, "--expect"]


def git(world, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, *map(str, args)], cwd=world.project, env=world.env, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def enter(world, name):
    """Make the repository `name` the world's project."""
    world.project = world.root / name
    (world.project / "src/deep").mkdir(parents=True)
    (world.project / "src/deep/main.c").write_text("")
    git(world, "init", "-q")


def commit(world):
    git(world, "add", "-A")
    git(world, "commit", "-qm", "Add the servers")


def expecting(world, secret):
    """The file that tells the server which secret to accept. Every project's server reads the same one."""
    path = world.root / "expected"
    path.write_text(secret)
    return path


def each_project_gets_its_secret(agent):
    with scratch() as world:
        world.put_on_path(BINARY)
        for name in ("work", "hobby"):
            enter(world, name)
            launch = [*PROBE, expecting(world, "")]
            world.run("add", "probe", "-a", agent, "-y", "--var", f"API_TOKEN={name}-secret", *launch)
        for name in ("work", "hobby"):
            world.project = world.root / name
            expecting(world, f"{name}-secret")
            world.assert_connects(agent, "probe", start="src/deep")
        expecting(world, "work-secret")
        assert not world.connects(agent, "probe", start="src/deep")


def a_worktree_gets_its_projects_secret(agent):
    with scratch() as world:
        world.put_on_path(BINARY)
        launch = [*PROBE, expecting(world, "work-secret")]
        world.run("add", "probe", "-a", agent, "--var", "API_TOKEN=other-secret", *launch)
        enter(world, "work")
        world.run("add", "probe", "-a", agent, "--var", "API_TOKEN=work-secret")
        world.run("init")
        commit(world)
        git(world, "worktree", "add", "-q", world.root / "feature")
        world.run("status", "--check", "-C", world.root / "feature")
        # The agents keep their trust in a worktree under its main checkout.
        world.assert_connects(agent, "probe", start="../feature/src/deep")


def a_local_server_leaves_git_clean(agent):
    with scratch() as world:
        enter(world, "work")
        world.run("add", "shared", "-a", "claude-code", "--", FIXTURE)
        world.run("init")
        commit(world)
        launch = [*PROBE, expecting(world, "my-secret")]
        world.run("add", "probe", "-a", agent, "--local", "--var", "API_TOKEN=my-secret", *launch)
        assert git(world, "status", "--porcelain") == ""
        world.assert_connects(agent, "probe", start="src/deep")


def a_teams_server_is_switched_off_for_one_user():
    with scratch() as world:
        enter(world, "work")
        world.run("add", "probe", "-a", "claude-code", "--", FIXTURE)
        world.run("init")
        commit(world)
        world.run("disable", "probe", "--local", "-a", "claude")
        assert git(world, "status", "--porcelain") == ""
        assert not world.connects("claude-code", "probe")
        world.run("enable", "probe", "--local", "-a", "claude")
        world.assert_connects("claude-code", "probe")


def a_portable_clone_needs_no_mcpsmgr(agent):
    with scratch() as author, scratch(API_TOKEN="teammates-secret") as teammate:
        enter(author, "work")
        launch = [*PROBE, expecting(teammate, "teammates-secret")]
        author.run("add", "probe", "-a", agent, "--var", "API_TOKEN=authors-secret", *launch)
        author.run("init", "--portable")
        commit(author)
        git(teammate, "clone", "-q", author.project, ".")
        assert shutil.which("mcpsmgr", path=teammate.env["PATH"]) is None
        assert "mcpsmgr" not in git(teammate, "grep", "-h", "", "--", ":!mcpsmgr.*")
        teammate.assert_connects(agent, "probe", start="src/deep")


def what_claude_code_added_itself_works_everywhere_after_import():
    with scratch() as world:
        world.put_on_path(BINARY)
        claude = AGENTS_DIR / "agents/node_modules/.bin/claude"
        for name in ("work", "hobby"):
            enter(world, name)
            launch = ["-e", f"API_TOKEN={name}-secret", "--", FIXTURE, "--expect", expecting(world, "")]
            adding = [claude, "mcp", "add", "probe", *launch]
            subprocess.run(adding, cwd=world.project, env=world.env, capture_output=True, check=True)
        world.run("import", "-y", "-a", "claude-code")
        assert "-secret" not in (world.home / ".claude.json").read_text()
        for name in ("work", "hobby"):
            world.project = world.root / name
            expecting(world, f"{name}-secret")
            world.run("status", "--check")
            world.assert_connects("claude-code", "probe")
            world.run("deploy", "probe", "-a", "codex", "--local")
            world.assert_connects("codex", "probe")


def a_file_of_variables_reaches_the_server(agent):
    with scratch() as world:
        world.put_on_path(BINARY)
        enter(world, "work")
        (world.project / ".env").write_text("API_TOKEN=file-secret\n")
        launch = ["--", FIXTURE, "--expect", expecting(world, "file-secret")]
        world.run("add", "probe", "-a", agent, "--env-file", ".env", *launch)
        world.assert_connects(agent, "probe", start="src/deep")


if __name__ == "__main__":
    for_each_agent = [
        each_project_gets_its_secret,
        a_worktree_gets_its_projects_secret,
        a_local_server_leaves_git_clean,
        a_portable_clone_needs_no_mcpsmgr,
        a_file_of_variables_reaches_the_server,
    ]
    checks = [
        (f"{agent} {check.__name__}", partial(check, agent)) for check in for_each_agent for agent in AGENTS
    ]
    checks.append(("claude-code switched off", a_teams_server_is_switched_off_for_one_user))
    checks.append(("claude-code imported", what_claude_code_added_itself_works_everywhere_after_import))
    tally(checks)
