"""`truestream dialect`: which dialect reads a model's chat template, and why."""

import asyncio
from pathlib import Path

from multidict import CIMultiDict

from proxy.backends import Backend
from proxy.backends.config import ModelConfig, read_model_config
from proxy.backends.templates import Templates, TemplateSources
from proxy.core.errors import GatewayError, SetupError
from proxy.engine.files import is_gguf
from proxy.engine.models import models_extra
from proxy.parse import dialects
from proxy.prompt import Prompter, TemplateError
from proxy.runtime.settings import ModelSettings
from proxy.runtime.settings.values import base_url
from proxy.transport.server import Server, fixed_address

_PATIENCE = 600.0  # seconds, since a router loads the model first


def prompter_of(source: str, model: str, api_key: str | None, dialect_dir: Path | None) -> Prompter:
    """Return the prompter that the gateway would use with a template file, a GGUF file or a server's URL.

    Raises SetupError.
    """
    catalog, path = dialects.catalog(dialect_dir), Path(source).expanduser()
    try:
        if "://" in source:
            config = read_model_config(ModelSettings(relay="never"), catalog)
            return asyncio.run(_of_server(base_url(source), model, api_key, config)).tool_use
        if is_gguf(path, source):
            return Templates(_in_gguf(path), read_model_config(ModelSettings(), catalog)).tool_use
        return Templates(TemplateSources(), read_model_config(ModelSettings(chat_template=str(path)), catalog)).tool_use
    except (GatewayError, TemplateError, ValueError) as error:
        raise SetupError(f"{source}: {error}") from None


def explanation(prompter: Prompter) -> str:
    """Return the inferred dialect as a file, or else a few sentences on the dialect that applies."""
    dialect, template = prompter.dialect, prompter.source
    if prompter.inferred_file:
        return f"# No dialect reads this chat template, so this one was inferred from it.\n{prompter.inferred_file}"
    if prompter.doubt:
        return (
            f"No dialect applies: {prompter.doubt}.\n"
            "The gateway leaves this model to the backend's own parser, where there is one.\n"
        )
    whose = "a shipped dialect" if dialects.is_shipped(dialect) else "one of your own dialects"
    if not dialect.detect.matches(template):
        reason = "The template lacks its usual words, but of all dialects it is the first to read"
    elif dialect.detect.all:
        reason = f"The template has {' and '.join(map(repr, dialect.detect.all))}, and the dialect reads"
    else:
        reason = "The template has no markup that another dialect asks for, and this one reads"
    return f"{dialect.name}, {whose}.\n{reason} the sample turns that the template renders.\n"


async def _of_server(url: str, model: str, api_key: str | None, config: ModelConfig) -> Templates:
    server = Server(fixed_address(url), api_key, _PATIENCE)
    try:
        route = await Backend(url, server).route(model, config, CIMultiDict())
    finally:
        await server.close()
    assert route.model.templates, "a model that is never relayed has them"
    return route.model.templates


def _in_gguf(path: Path) -> TemplateSources:
    with models_extra("reading a GGUF file"):
        from gguf import GGUFReader

    try:
        fields = GGUFReader(path).fields
    except (LookupError, OverflowError) as error:
        raise ValueError(f"it is damaged: {error}") from None

    def text(key: str) -> str:
        return str(fields[key].contents()) if key in fields else ""

    def token(kind: str) -> str:
        number = text(f"tokenizer.ggml.{kind}_token_id")
        return str(fields["tokenizer.ggml.tokens"].contents(int(number))) if number else ""

    template = text("tokenizer.chat_template")
    if not template:
        raise ValueError("it has no chat template")
    return TemplateSources(template, text("tokenizer.chat_template.tool_use"), token("bos"), token("eos"))
