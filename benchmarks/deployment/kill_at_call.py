"""Run the `dgbt` command, and send this process SIGKILL at a given call of a function. job_kills.py uses this.

    python kill_at_call.py OWNER FUNCTION {before,after} CALL_NUMBER DGBT_ARGUMENT...

OWNER is the function's module, or "module:Class" for a method. The first call has number 1.
"""

import itertools
import os
import pkgutil
import signal
import sys

import dgbt.cli


def install_kill_point(owner_name: str, function_name: str, timing: str, call_number: int) -> None:
    """Patch a function so that the process is killed before or after its call `call_number`, according to `timing`."""
    owner = pkgutil.resolve_name(owner_name)
    original_function = getattr(owner, function_name)
    call_numbers = itertools.count(1)

    def call_or_kill(*args, **kwargs):
        if next(call_numbers) != call_number:
            return original_function(*args, **kwargs)
        if timing == "after":
            original_function(*args, **kwargs)
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, function_name, call_or_kill)


def main() -> None:
    """Install the kill point that the first four arguments describe, and pass the others to `dgbt`."""
    owner_name, function_name, timing, call_number = sys.argv[1:5]
    del sys.argv[1:5]
    install_kill_point(owner_name, function_name, timing, int(call_number))
    dgbt.cli.main()


if __name__ == "__main__":
    main()
