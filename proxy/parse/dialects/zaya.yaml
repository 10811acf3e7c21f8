# ZAYA1: the calls of Qwen3-Coder, in another tag.
detect:
  all: ["<zyphra_tool_call>", "<function=", "<parameter="]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  open: "\n\n<zyphra_tool_call>\n<function={name}>\n"
  tags:
    open: "<parameter={key}>\n"
    close: "\n</parameter>\n"
  close: "</function>\n</zyphra_tool_call>"
siblings: [qwen3-coder, hermes]
