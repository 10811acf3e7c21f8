# Kimi K2, K2 Thinking and K2.5.
detect:
  all: ["<|tool_calls_section_begin|>"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  section:
    open: "<|tool_calls_section_begin|>"
    close: "<|tool_calls_section_end|>"
  open: "<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>"
  close: "<|tool_call_end|>"
  # Some templates print a past call's id as its header, and the model imitates what it sees there.
  history_id: "functions.{name}:{index}"
siblings: [hermes]
