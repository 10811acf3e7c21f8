"""The published chat templates, and the dialect of each."""

import json
import re
from functools import cache

from proxy.core.turn import Call
from proxy.parse.dialects import shipped
from proxy.prompt import ChatTemplate, Prompter
from proxy.prompt.spelling import spell_turn
from tests.support import tools
from tests.support.scripted_model import write_model

_TEMPLATES = {
    "apertus": "Apertus-8B-Instruct",
    "apriel": "Apriel-1.6-15b-Thinker-fixed unsloth-Apriel-1.5",
    "cohere2-moe": "Cohere2MoE",
    "command-r-plus": "CohereForAI-c4ai-command-r-plus-tool_use",
    "command-r7b": "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
    "deepseek-r1": """deepseek-ai-DeepSeek-R1-Distill-Qwen-32B deepseek-ai-DeepSeek-R1-Distill-Llama-8B
        llama-cpp-deepseek-r1""",
    "deepseek-v3.1": "deepseek-ai-DeepSeek-V3.1",
    "deepseek-v3.2": "deepseek-ai-DeepSeek-V3.2",
    "deepseek-v4": "deepseek-ai-DeepSeek-V4 deepseek-ai-DeepSeek-V4-Flash-0731",
    "firefunction": "fireworks-ai-llama-3-firefunction-v2",
    "functionary-3.1": "meetkai-functionary-medium-v3.1",
    "functionary-3.2": "meetkai-functionary-medium-v3.2",
    "gemma-4": "google-gemma-4-31B-it",
    "gigachat-3": "GigaChat3-10B-A1.8B",
    "gigachat-3.1": "GigaChat3.1-10B-A1.8B",
    "glm": "GLM-4.6 GLM-4.7-Flash inclusionai-ling-3.0-flash Spark2.5",
    "granite-3": "ibm-granite-granite-3.3-2B-Instruct",
    "harmony": "openai-gpt-oss-120b",
    "hermes": """Qwen-Qwen3-0.6B Qwen-Qwen2.5-7B-Instruct Qwen-QwQ-32B Bielik-11B-v3.0-Instruct MiMo-VL Reka-Edge
        NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use NousResearch-Hermes-3-Llama-3.1-8B-tool_use
        ibm-granite-granite-4.0 ibm-granite-granite-4.1""",
    "hunyuan": "tencent-Hy3",
    "inkling": "thinkingmachines-Inkling thinkingmachines-Inkling-2-Small",
    "k2-horizon": "IFM-K2-Horizon",
    "kimi-k2": "Kimi-K2-Thinking Kimi-K2-Instruct moonshotai-Kimi-K2",
    "kimi-k3": "Kimi-K3",
    "laguna": "poolside-Laguna-S-2.1 poolside-Laguna-XS-2.1 poolside-Laguna-XS.2",
    "lfm2": "LFM2.5-8B-A1B LFM2.5-VL LFM2.5-Instruct LFM2-8B-A1B",
    "llama-3": "meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct meta-llama-Llama-3.3-70B-Instruct",
    "llm-jp": "llm-jp-llm-jp-4.1-8b-thinking",
    "minicpm5": "openbmb-MiniCPM5-1B",
    "minimax-m1": "MiniMax-M1",
    "minimax-m2": "MiniMax-M2",
    "minimax-m3": "MiniMax-M3",
    "mistral": "mistralai-Ministral-3-14B-Reasoning-2512 unsloth-mistral-Devstral-Small-2507",
    "mistral-nemo": "mistralai-Mistral-Nemo-Instruct-2407",
    "mistral-small": "Mistral-Small-3.2-24B-Instruct-2506",
    "muse": "muse-spark muse-glimmer",
    "nemotron-nano-2": "NVIDIA-Nemotron-Nano-v2",
    "plain": "google-gemma-2-2b-it microsoft-Phi-3.5-mini-instruct",
    "qwen3-asr": "Qwen3-ASR",
    "qwen3-coder": "Qwen3.5-4B Qwen3-Coder NVIDIA-Nemotron-3-Nano-30B-A3B-BF16 StepFun3.5-Flash LFM3",
    "seed-oss": "ByteDance-Seed-OSS",
    "solar": "upstage-Solar-Open-100B",
    "think": "HuggingFaceTB-SmolLM3-3B llama-cpp-rwkv-world",
    "translategemma": "google-translategemma-4b-it",
}
DIALECT_OF = {template: dialect for dialect, templates in _TEMPLATES.items() for template in templates.split()}
WITH_CALLS = [name for name, dialect in shipped().items() if dialect.has_calls]
IN_REGIONS = [name for name in WITH_CALLS if not shipped()[name].channels]

_CONTROL = re.compile(r"<[|｜][^<>\s]+>|<[^<>\s]+\|>|\[/?[A-Z_]{4,}\]|｜DSML｜|\]<\]minimax\[>\[")


def source_of(template):
    return tools.template(f"{template}.jinja")


@cache
def prompter_for(template):
    return Prompter(ChatTemplate(source_of(template), "<s>", "</s>"))


def spelled(dialect, *calls):
    """Pairs of a name and its arguments, as the dialect's file says that the model writes them."""
    return spell_turn(
        [Call("", name, json.dumps(each, ensure_ascii=False)) for name, each in calls], shipped()[dialect]
    )


def write_strict_model(path, template, scripts):
    """Like `servers.scripted`, but whatever may be a control token is one, and shows only if it is asked for."""
    markers = dict.fromkeys(_CONTROL.findall("".join(scripts).replace("｜DSML｜", " ｜DSML｜ ")), True)
    return write_model(path, source_of(template), scripts, markers, eos="</s>")
