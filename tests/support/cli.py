"""Runs the `meltpool` command for the tests."""

import sys

from click.testing import CliRunner

from meltpool_fast.cli import app

COMMAND = (sys.executable, "-m", "meltpool_fast")


def list_commands(group=app, prefix=""):
    """Return every command by its full name, such as "monitor lags"."""
    commands = {}
    for name, command in group.commands.items():
        commands |= list_commands(command, f"{name} ") if hasattr(command, "commands") else {prefix + name: command}
    return commands


def invoke_command(*arguments):
    """Run it in this process. The result has `output` and `exit_code`; a MeltpoolError is raised, not printed."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
