"""Keeping the text of an open stream."""

import io


def text_buffer() -> io.StringIO:
    """Return an empty buffer that takes 4 bytes for each character.

    A list takes 60 for each token, and so does a StringIO until it is read.
    """
    buffer = io.StringIO(newline="")
    buffer.readline()
    return buffer
