# Jamba 1.5 and later.
detect:
  all: ["<|bom|>", "<tool_calls>"]
calls:
  section:
    open: "\n<tool_calls>["
    separator: ", "
    close: "]</tool_calls>"
  members:
    name: [name]
    arguments: [arguments, parameters]
siblings: [hermes]
