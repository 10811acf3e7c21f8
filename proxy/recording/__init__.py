"""Requests that needed a repair or failed, as files.

`take.py` follows a request and `recorder.py` stores it. `replay.py` is the command that reads it.
"""

from proxy.recording.capture import Take

__all__ = ["Take"]
