"""Requests that needed a repair or failed, as files.

`capture.py` follows a request, `recorder.py` stores it, `format.py` is the file, and `sides.py` makes text of it.
"""

from proxy.api.recording.capture import Capture
from proxy.api.recording.recorder import FileRecorder, Recorder

__all__ = ["Capture", "FileRecorder", "Recorder"]
