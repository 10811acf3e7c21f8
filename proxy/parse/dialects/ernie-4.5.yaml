# ERNIE 4.5 Thinking. The prompt opens the reasoning.
detect:
  all: ["<global_setting>", "<response>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n"
content:
  open: "<response>\n"
  close: "\n</response>\n"
  always: true
calls: hermes
siblings: [qwen3-coder]
