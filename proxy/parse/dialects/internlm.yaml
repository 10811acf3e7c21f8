# InternLM 2 and 2.5, and Intern-S1.
detect:
  all: ["<|action_start|>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  open: "<|action_start|><|plugin|>\n"
  members:
    name: [name]
    arguments: [parameters, arguments]
  close: "<|action_end|>"
siblings: [hermes]
