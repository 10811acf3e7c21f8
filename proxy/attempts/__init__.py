"""One attempt at an answer, on the raw path or on the relay path."""
