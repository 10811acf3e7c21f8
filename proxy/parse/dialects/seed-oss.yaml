# Seed-OSS. Unlike Qwen's, its values have no newline around them.
detect:
  all: ["<seed:tool_call>"]
reasoning:
  open: "<seed:think>"
  close: "</seed:think>\n"
calls:
  open: "\n\n<seed:tool_call>\n<function={name}>\n"
  tags:
    open: "<parameter={key}>"
    close: "</parameter>\n"
  literals: {}
  close: "</function>\n</seed:tool_call>"
siblings: [hermes]
