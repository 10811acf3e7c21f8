# Every setting, with its default. Use a copy with `truestream serve -c FILE`.
# A flag (--log-level) beats a variable (TRUESTREAM_LOG_LEVEL), which beats this file.
# A running gateway takes up a change to this file, but for the settings that docs/running.md names.

## What to serve: `backend` or `model`, not both. If no backend is named, ibm-granite/granite-4.0-350m is served.

# The URL of a running llama-server, LocalAI, llama-swap or other OpenAI-compatible server.
# With dns+http://NAME:PORT, each address of NAME is a replica.
backend: null
# Sent to it in place of each client's own credentials. TRUESTREAM_BACKEND_API_KEY keeps it out of this file.
backend_api_key: null
# A file that holds that key.
backend_api_key_file: null
# A GGUF file, a safetensors folder, or a Hugging Face repository as owner/name or owner/name:quant.
model: null
# A commit, tag or branch of that repository. A commit keeps the model as it is when the publisher changes it.
revision: null
# The GGUF file of a projector, with which a model takes images. By default the repository's is fetched; `none` is none.
mmproj: null
# Models with backends, aliases, defaults or settings of their own: see docs/models.md.
models: {}
# A request for a model that /v1/models does not list: serve passes it on, and refuse is a 404.
unknown_model: serve

## How a model is read. Each entry of `models` can have these for itself.

# auto takes raw text from llama-server, and relays to the chat route of any other backend. Or always, or never.
relay: auto
# The model's dialect, if not the one that is detected.
dialect: null
# A Jinja file. On the raw path it replaces the model's template; for a relayed model it tells us what that is.
chat_template: null
# Whether a relayed model's prompt opens its reasoning: auto, yes or no.
starts_in_reasoning: auto
# Whether the backend sends a stream's first token twice: auto, yes or no.
doubled_first_token: auto
# Ask LocalAI for a few tokens about once an hour, to learn the two settings above. vLLM and SGLang are asked once,
# to learn from where they apply a grammar.
probe: true
# Tokens of context that Ollama gives the model. 0 leaves that to Ollama, which may give as few as 4096.
ollama_context_size: 0
# Let Ollama drop old messages and cut a prompt that is too long, in silence. Otherwise the client gets an error.
ollama_truncate: false

## The gateway

# A folder of your own dialect files.
dialect_dir: null
# "::" is every address, of IPv4 and IPv6. Set api_keys before you leave loopback.
host: 127.0.0.1
port: 8000
# debug, info, warning or error. debug shows the engine's own log.
log_level: info
# text or json.
log_format: text
# A folder for recordings of requests, with all their text: see docs/recordings.md.
record_dir: null
# faults records the requests that need a repair or fail, and all records healthy ones too.
record: faults
# Record even the requests that ask not to be stored, as all of Codex's do.
record_unstored: false
# Beyond this size, 64 MiB, the oldest of them are deleted.
record_max_bytes: 67108864
# With any, every route but the probes needs one. A list, or keys by name with their rights: see docs/running.md.
# TRUESTREAM_API_KEYS=one,two keeps them out of this file.
api_keys: []
# A file that holds the keys, with commas or line ends between them, or by name in YAML.
api_keys_file: null
# Serve /metrics without a key.
public_metrics: false
# One more key, for Prometheus, which opens only /metrics. Or a file that holds it.
metrics_key: null
metrics_key_file: null
# Web origins whose pages may use the API, such as https://chat.example.org. "*" is all.
cors_origins: []
# Public names, such as llm.example.org, by which a gateway without keys may be reached. "*" is all.
allowed_hosts: []

## Limits

# Requests that one backend gets at once. 0 is its slots, or 512 if it names none.
max_in_flight: 0
# Requests that may wait for a backend. The next gets a 429.
queue_size: 1000
# The largest body that the gateway reads: 64 MiB.
max_body_bytes: 67108864
# The bodies of all open requests together: 1 GiB. One key gets half of what the others leave, and then a 429.
max_total_body_bytes: 1073741824
# The most text of one answer that is held back, which for a whole reply is all of it.
max_held_characters: 16777216
# Seconds after which a quiet stream gets a sign of life. 0 is never.
keep_alive: 15
# Seconds that a backend may send nothing, or a client read nothing.
silence_timeout: 900
# Seconds that open requests have to finish after SIGTERM.
drain_timeout: 300

## Answers

# reasoning_content, reasoning, inline (in content, between think tags) or none.
reasoning_format: reasoning_content
# Tokens that the model may reason for, where the request does not say. -1 is unlimited.
reasoning_budget: -1
# A tool call is held back until it is complete or its arguments exceed this size.
# 0 streams every call as it is written. -1 holds every call until it is complete.
call_hold_bytes: 1024

## Agents

# Where responses, conversations and the reasoning before calls are kept: see docs/conversations.md.
# memory, off, or a URL such as redis://host:6379/0. TRUESTREAM_STORE keeps a password out of this file.
store: memory
# A file that holds the URL.
store_file: null
# Seconds for which they are kept after their last use: a day.
store_ttl: 86400
# The size of the store in memory, and of one entry in Redis: 64 MiB.
store_max_bytes: 67108864

# End reasoning that loops, and continue a turn that ends inside its reasoning: see docs/agents.md.
recover_turns: true
# A tool that the server would have to run, such as web search: omit tells the model so, and refuse is a 400.
hosted_tools: omit
# A backend's call to a tool that was not declared goes out as a call, or as text.
undeclared_calls: call

## Schemas and tool calls

# Steer the model with grammars. Validation is on either way.
grammar: true
# Put a schema's limits into the grammar, even if that turns a stated 16 into 18: see docs/limits.md.
force_limits: false
# Show the schema of response_format to the model, as a list of its keys in the last message: see docs/schemas.md.
schema_in_prompt: true
# Treat every tool as strict: a call that breaks its schema is an error, and so is a schema that cannot be used.
strict_tools: false
# Further attempts after an invalid answer, each telling the model what was wrong.
retries: 2
# Hold a constrained stream back until it is valid, so that it can be retried after any fault.
hold_until_valid: false

## The engine, when the gateway starts one

# auto (llama-server if there is one), llama-server or llama-cpp-python.
engine: auto
# The llama-server program, if not the one on PATH.
llama_server: null
# auto (any GPU that the engine lists), cuda or cpu.
device: auto
# Tokens of context for each slot.
context_size: 16384
# Requests that the engine works on at once. The built-in engine has one slot.
slots: 2
# Layers to put on the GPU. -1 is as many as fit, or all on an engine that cannot tell.
gpu_layers: -1
# More arguments for the engine, such as [--threads, 8]. They come last, so they win.
engine_args: []
# Where converted models are kept. The default is $XDG_CACHE_HOME/truestream, or ~/.cache/truestream.
cache_dir: null
