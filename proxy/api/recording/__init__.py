"""Requests as files: those that needed a repair or failed, or else all.

`capture.py` follows a request, `recorder.py` stores it, and `format.py` is the file.
`prompts.py` and `sides.py` make text of it.
"""

from proxy.api.recording.capture import Capture
from proxy.api.recording.recorder import FileRecorder, Recorder

__all__ = ["Capture", "FileRecorder", "Recorder"]
