# LFM2 and LFM2.5. Calls are a Python list.
detect:
  all: ["List of tools: "]
  none: ["<tool_call>"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  section:
    open: "<|tool_call_start|>["
    separator: ", "
    close: "]<|tool_call_end|>"
  open: "{name}"
  literals: {open: "(", assign: "=", close: ")"}
siblings:
  - section: {open: "<|tool_call_start|>[", separator: ", ", close: "]<|tool_call_end|>"}
    members: {name: [name], arguments: [arguments, parameters]}
  - hermes
