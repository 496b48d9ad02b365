"""The `runlog` command."""

import signal
import sys


def main() -> None:
    """Runs the command line, and exits."""
    # Python changes how these are handled. The native module notes how they are as it loads, to pass that on to a job.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from . import _native

    # As in any Rust program, writing to a closed pipe is then an error and not death.
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    _native.main(["runlog", *sys.argv[1:]])


if __name__ == "__main__":
    main()
