"""The program's entry, which imports nothing slow before it can be stopped."""

import os
import signal


def main() -> None:
    """Run the `truestream` command."""
    # As a container's first process, it would otherwise lose a SIGTERM until it serves and has its own handler.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    from proxy.commands import cli

    cli.main()


if __name__ == "__main__":
    main()
