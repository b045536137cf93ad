"""The command `assay` that pip installs. It hands over to the native program."""

import os
import signal
import subprocess
import sys

from . import _program
from ._error import Error


def main() -> None:
    """Runs the native program with this process's arguments, and exits with its status."""
    try:
        command = [_program.path(), *sys.argv[1:]]
        if sys.platform == "win32":
            # Windows cannot replace a process. The program gets Ctrl-C too, and acts on it.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call(command))
        else:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores this signal.
            os.execv(command[0], command)
    except (Error, OSError) as error:
        sys.exit(f"assay: {error}")


if __name__ == "__main__":
    main()
