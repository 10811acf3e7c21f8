# Granite 3.3. The think and response tags are several ordinary tokens each.
detect:
  all: ["<|tool_call|>", "<|start_of_role|>"]
  none: ["Here is my thought process:"]
reasoning:
  open: "<think>"
  close: "</think>"
content:
  open: "<response>"
  close: "</response>"
calls:
  section:
    open: "<|tool_call|>["
    separator: ", "
    close: "]"
  members: &members
    name: [name]
    arguments: [arguments, parameters]
siblings:
  - hermes
  - {section: {open: "<tool_call>[", separator: ",", close: "]"}, members: *members}
