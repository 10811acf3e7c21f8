# Phi-4-mini. Its template shows no calls.
detect:
  all: ["<|tool|>", "<|/tool|>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  section:
    open: "<|tool_call|>["
    separator: ", "
    close: "]<|/tool_call|>"
  members: &members
    name: [name]
    arguments: [arguments, parameters]
siblings:
  - {open: "<|tool_call|>", members: *members, close: "<|/tool_call|>"}
  - firefunction
  - hermes
