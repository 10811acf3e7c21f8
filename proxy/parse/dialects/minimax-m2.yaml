# MiniMax M2 and M2.5.
detect:
  all: ["<minimax:tool_call>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  section:
    open: "\n<minimax:tool_call>\n"
    close: "</minimax:tool_call>"
  open: "<invoke name=\"{name}\">\n"
  tags:
    open: "<parameter name=\"{key}\">"
    close: "</parameter>\n"
  close: "</invoke>\n"
siblings: [hermes]
