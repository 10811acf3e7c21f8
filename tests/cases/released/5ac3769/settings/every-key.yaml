# Every setting but `model`, which excludes `backend`. None has its default.
backend: http://127.0.0.1:8080/v1
backend_api_key: backend-key
models:
  coder:
    backends: [http://127.0.0.1:8081, http://127.0.0.1:8082]
    backend_api_key: coder-key
    backend_model: coder.gguf
    defaults: {temperature: 0.5, stop: ["7"], chat_template_kwargs: {enable_thinking: false}}
    aliases: {coder-brief: {max_tokens: 64}}
    relay: never
    dialect: qwen3-coder
    chat_template: coder.jinja
    starts_in_reasoning: no
    doubled_first_token: yes
    probe: true
  small:
    backend_api_key_variable: SMALL_KEY
    aliases: [tiny]
relay: always
dialect: hermes
chat_template: own.jinja
starts_in_reasoning: yes
doubled_first_token: no
probe: false
dialect_dir: dialects
host: localhost
port: 8123
log_level: debug
log_format: json
record_dir: recordings
record_max_bytes: 1048576
api_keys: [one, two]
public_metrics: true
cors_origins: [https://chat.example.org]
max_in_flight: 3
queue_size: 7
max_body_bytes: 2097152
max_held_characters: 4096
keep_alive: 2.5
silence_timeout: 60
drain_timeout: 10
reasoning_format: inline
reasoning_budget: 256
call_hold_bytes: -1
grammar: false
schema_in_prompt: false
strict_tools: true
retries: 5
hold_until_valid: true
engine: llama-server
llama_server: bin/llama-server
device: cpu
context_size: 4096
slots: 2
gpu_layers: 12
engine_args: [--threads, 8]
cache_dir: cache
