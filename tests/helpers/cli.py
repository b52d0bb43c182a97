"""Runs dgbt's command line in the test process."""

import shlex

from click.testing import CliRunner

from dgbt.cli.commands import dgbt_command


def run_command(command_line, expected_status=0):
    """Run a dgbt command, check its exit status, and return click's result, which has `stdout` and `stderr`."""
    result = CliRunner().invoke(dgbt_command, shlex.split(command_line), catch_exceptions=False)
    assert result.exit_code == expected_status, result.output
    return result
