"""The command line. Slow imports are made inside the commands that need them, so that `--help` starts quickly."""

import signal

from dgbt.cli.commands import dgbt_command


def main() -> None:
    """Run the `dgbt` program with the arguments in `sys.argv`, and exit with its status."""
    # SIGTERM then unwinds the stack like Ctrl-C, which saves checkpoints, stops workers and removes scratch files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    dgbt_command(prog_name="dgbt", max_content_width=120)
