"""A model's chat templates: most have one, and some a second for requests with tools."""

import logging
import re
from functools import lru_cache, partial

import msgspec

from proxy.backends.config import ModelConfig
from proxy.core.errors import GatewayError
from proxy.core.turn import Turn
from proxy.prompt import ChatTemplate, Prompter, inference
from proxy.prompt.inference import InferenceError
from proxy.runtime.offload import workers

log = logging.getLogger(__name__)

_TOKEN_LIKE = re.compile(r"<[^<>\s]+>")
_MOST_SECONDS = 5.0  # of CPU time, for inferring a dialect


class TemplateSources(msgspec.Struct, frozen=True):
    """The templates that a server publishes for a model, with the tokens that they may write."""

    chat_template: str = ""
    chat_template_tool_use: str = ""
    bos_token: str = ""
    eos_token: str = ""


class Templates:
    """A model's compiled templates. One that is configured takes the place of both.

    Creating them blocks, so it belongs in a thread. Raises TemplateError.
    """

    def __init__(
        self, sources: TemplateSources, config: ModelConfig, adds_bos: bool = False, servers_prompt: str = ""
    ) -> None:
        def prompter(source: str) -> Prompter:
            template = ChatTemplate(source, sources.bos_token, sources.eos_token)
            known = Prompter(template, adds_bos, servers_prompt, catalog=config.catalog, dialect=config.dialect)
            if not known.needs_inference:
                return known
            found = _inferred(source, sources.bos_token, sources.eos_token)
            if isinstance(found, str):
                return Prompter(
                    template, adds_bos, servers_prompt, dialect=inference.loaded(found), inferred_file=found
                )
            known.doubt = f"{known.doubt}, and none can be inferred: {found}"
            return known

        self.sources = sources
        self.servers_prompt = servers_prompt
        tokens = _TOKEN_LIKE.findall(config.template or sources.chat_template)
        self.maybe_end = frozenset(filter(None, [*tokens, sources.eos_token]))
        """The tokens that might end a turn. A server names only one of them."""
        tool_use = "" if config.template else sources.chat_template_tool_use
        self.chat = prompter(config.template or sources.chat_template)
        self.tool_use = prompter(tool_use) if tool_use else self.chat

    def prompter(self, turn: Turn) -> Prompter:
        """Return the one that renders `turn`."""
        return self.tool_use if turn.shown_tools else self.chat


@lru_cache(maxsize=64)
def _inferred(source: str, bos: str, eos: str) -> str | InferenceError:
    """Return the dialect file that a worker process infers from a template, or the reason why there is none."""
    try:
        return workers.submit(partial(inference.infer, ChatTemplate(source, bos, eos)), _MOST_SECONDS).result()
    except InferenceError as error:
        return error
    except workers.OverrunError:
        return InferenceError(f"its samples take more than {_MOST_SECONDS:g} seconds or 2 GiB")
    except GatewayError:  # no worker could start, which may pass
        raise
    except Exception as error:  # the model can be served without, so a stranger's template must not fail a request
        log.exception("inferring a dialect failed")
        return InferenceError(f"inference failed with {type(error).__name__}")
