"""Inferring a dialect from a chat template that no dialect reads.

Sample turns that differ in one thing are rendered, and their differences suggest markers and building blocks. Nothing
that they suggest is believed: a dialect comes out only if it has read other samples back exactly.
"""

from proxy.core.errors import SetupError
from proxy.prompt.inference.document import as_file, loaded
from proxy.prompt.inference.layouts import candidates
from proxy.prompt.inference.samples import InferenceError, Samples
from proxy.prompt.inference.trial import check
from proxy.prompt.template import ChatTemplate

__all__ = ["InferenceError", "infer", "loaded"]

_LONGEST_FILE = 8192


def infer(template: ChatTemplate) -> str:
    """Return the text of a dialect file that reads `template`, or raise an `InferenceError` that says why not.

    The template decides how long this takes, so a stranger's belongs in a worker process.
    """
    samples, failures = Samples(template), []
    for document, beyond in candidates(samples):
        try:
            file = as_file(document, template.source)
            if len(file) > _LONGEST_FILE:
                raise InferenceError(f"its markup would take more than {_LONGEST_FILE} characters to describe")
            check(samples, loaded(file), beyond)
        except SetupError:
            failures.append(InferenceError("a dialect file has no building block for its markup"))
        except InferenceError as error:
            failures.append(error)
        else:
            return file
    raise failures[0] if failures else InferenceError("its calls have neither JSON, tags nor literals as arguments")
