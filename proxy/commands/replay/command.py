"""`truestream replay`: show a recording, run it again, and make a test case of it."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from proxy import __version__
from proxy.api.recording.format import Recording, encoded, load
from proxy.api.recording.sides import shown
from proxy.commands.replay.display import beside, described, repairs_in
from proxy.commands.replay.rerun import obstacle_to, run_again
from proxy.commands.terminal import printable
from proxy.core.errors import SetupError


async def replay(
    file: Path, case: Path | None, dialect_dir: Path | None, width: int, say: Callable[[str], None]
) -> bool:
    """Show a recording and run it again. Return False if it is a test case that fails. Raises SetupError."""
    recording = load(file)
    say("\n".join(described(recording, width)))
    if obstacle := obstacle_to(recording):
        if case or recording.expect:
            raise SetupError(f"it cannot be a test case: {obstacle}")
        say(f"It cannot be run again: {obstacle}.")
        return True

    now = await run_again(recording, dialect_dir)
    heading, wanted = ("Expected", recording.expect) if recording.expect else ("As recorded", recording.got)
    if is_same := now.got.matches(wanted):
        say(f"Run again by truestream {__version__}: {'as expected' if recording.expect else 'the same answer'}.")
    else:
        say(
            "\n".join(
                beside((heading, shown(wanted)), (f"Run again by truestream {__version__}", shown(now.got)), width)
            )
        )
    if now.repairs != recording.repairs:
        say(repairs_in(now).replace(":", " this time:", 1))
    if case:
        _write_case(replace(recording, expect=recording.expect or now.got), case)
        say(printable(f"Wrote {case}. If the answer is wrong, put the right one into its `expect`."))
    return is_same or not recording.expect


def _write_case(recording: Recording, file: Path) -> None:
    """Write a test case, without what the backend was sent, which follows from the rest."""
    exchanges = [replace(exchange, sent=None, prompt="") for exchange in recording.exchanges]
    try:
        with file.open("xb") as out:
            out.write(encoded(replace(recording, exchanges=exchanges, additions=[])))
    except OSError as error:
        raise SetupError(f"{file}: {error.strerror}") from None
