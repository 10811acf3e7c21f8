# Hermes 2 Pro and 3, Qwen2.5, Qwen3, QwQ, Granite 4.0 and 4.1, Bielik, MiMo-VL and Reka Edge.
detect:
  all: ["<tool_call>"]
  # Several incompatible syntaxes share that tag.
  none: ["<arg_key>", "<invoke name=", "<tool_calls>"]
  rank: -1
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  open: "\n<tool_call>\n"
  members: &members
    name: [name]
    arguments: [arguments, parameters]
  close: "\n</tool_call>"
siblings:
  - qwen3-coder
  - minimax-m1
  - {open: "<tools>", members: *members, close: "</tools>"}
  - {open: "<function_call>", members: *members, close: "</function_call>"}
  - {section: {open: "<tool_call>[", separator: ",", close: "]</tool_call>"}, members: *members}
