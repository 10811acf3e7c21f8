# Every setting, with its default. Use a copy with `truestream serve -c FILE`.
# A flag (--log-level) beats a variable (TRUESTREAM_LOG_LEVEL), which beats this file.

## What to serve: `backend` or `model`, not both. With neither, HuggingFaceTB/SmolLM2-360M-Instruct is served.

# The URL of a running llama-server, such as http://127.0.0.1:8080.
backend: null
# The key that it was given with --api-key. TRUESTREAM_BACKEND_API_KEY keeps it out of this file.
backend_api_key: null
# A GGUF file, a safetensors folder, or a Hugging Face repository as owner/name or owner/name:quant.
model: null

## The gateway

# The gateway has no authentication of its own, so think before you leave loopback.
host: 127.0.0.1
port: 8000
# debug, info, warning or error. debug shows the engine's own log.
log_level: info

## Answers

# reasoning_content, reasoning, inline (in content, between think tags) or none.
reasoning_format: reasoning_content
# Tokens that the model may reason for, where the request does not say. -1 is unlimited.
reasoning_budget: -1
# A tool call is held back until it is complete or its arguments exceed this size.
# 0 streams every call as it is written. -1 holds every call until it is complete.
call_hold_bytes: 1024

## Schemas and tool calls

# Steer the model with grammars. Validation is on either way.
grammar: true
# Append the schema of response_format to the last user message.
schema_in_prompt: true
# Make every call that breaks its schema an error, not only strict and forced ones.
strict_tools: false
# Further attempts after an invalid answer, each telling the model what was wrong.
retries: 2
# Hold a constrained stream back until it is valid, so that it can be retried too.
hold_until_valid: false

## The engine, when the gateway starts one

# auto (llama-server if there is one), llama-server or llama-cpp-python.
engine: auto
# The llama-server program, if not the one on PATH.
llama_server: null
# auto (cuda if the engine lists such a device), cuda or cpu.
device: auto
# Tokens of context for each slot.
context_size: 16384
# Requests that the engine works on at once. The built-in engine has one slot.
slots: 1
# Layers to put on the GPU. -1 is all.
gpu_layers: -1
# More arguments for the engine, such as [--threads, 8]. They come last, so they win.
engine_args: []
# Where converted models are kept. The default is $XDG_CACHE_HOME/truestream, or ~/.cache/truestream.
cache_dir: null
