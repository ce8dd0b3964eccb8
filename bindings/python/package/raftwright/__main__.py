"""The `raftwright` command, which is also `python -m raftwright`."""

import signal
import sys

from . import _native


def main() -> int:
    """Runs the command as its own executable would, and gives its exit status."""
    # Python's handler only sets a flag, which nothing would look at until the command had ended.
    # SIGPIPE stays ignored, as the command expects.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The copies that `demo` starts must not import from the working directory.
    safe_path = ["-P"] if sys.version_info >= (3, 11) else []
    return _native.main(sys.executable, [*safe_path, "-m", "raftwright"], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
