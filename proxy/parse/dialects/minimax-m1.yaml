# MiniMax M1.
detect:
  all: ["<beginning_of_sentence>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  section:
    open: "\n<tool_calls>\n"
    separator: "\n"
    close: "\n</tool_calls>"
  members:
    name: [name]
    arguments: [arguments, parameters]
siblings: [hermes]
