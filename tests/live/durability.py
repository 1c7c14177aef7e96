"""What only the kernel can show: a bind-mounted file, and what is flushed before a file is replaced."""

import re
import subprocess

from harness import BINARY, scratch, tally


def bind_mounted_file_is_written_in_place():
    with scratch() as world:
        outside = world.root / "outside.json"
        outside.write_text('{"account": "me"}')
        inside = world.home / ".claude.json"
        inside.touch()
        script = 'mount --bind "$1" "$2" && "$3" add notes -a claude-code --global -- notes-mcp'
        argv = ["unshare", "--mount", "sh", "-c", script, "sh", outside, inside, BINARY]
        subprocess.run(argv, env=world.env, cwd=world.project, check=True, capture_output=True)
        text = outside.read_text()
        assert "account" in text and "notes-mcp" in text, text


def everything_is_flushed_before_anything_is_replaced():
    with scratch() as world:
        world.run("install", "--name", "other", "--", "other-mcp")
        trace = world.root / "trace"
        strace = ["strace", "-f", "-y", "-o", trace, "-e", "trace=fdatasync,rename,renameat,renameat2"]
        add = ["add", "notes", "-a", "claude-code", "-e", "API_TOKEN=hunter2", "--", "notes-mcp"]
        subprocess.run(
            [*strace, BINARY, *add], env=world.env, cwd=world.project, check=True, capture_output=True
        )
        before, _, after = trace.read_text().partition("rename")
        flushed = re.findall(r"fdatasync\(\d+<([^>]*)>", before)
        for name in ("pending.json", "secrets.json", "notes.json", ".mcp.json"):
            assert any(name in path for path in flushed), f"{name} is not among {flushed}"
        assert f"<{world.project}>" in after, "the project's directory is not flushed"


if __name__ == "__main__":
    tally(
        [
            ("bind mount", bind_mounted_file_is_written_in_place),
            ("flushing", everything_is_flushed_before_anything_is_replaced),
        ]
    )
