# Command R7B.
detect:
  all: ["<|START_RESPONSE|>"]
  none: ["<|START_TEXT|>"]
reasoning:
  open: "<|START_THINKING|>"
  close: "<|END_THINKING|>"
content:
  open: "<|START_RESPONSE|>"
  close: "<|END_RESPONSE|>"
  always: true
calls:
  section:
    open: "<|START_ACTION|>[\n"
    separator: ",\n"
    close: "\n]<|END_ACTION|>"
  members:
    name: [tool_name, name]
    arguments: [parameters, arguments]
    id: tool_call_id
siblings: [hermes]
end: "<|END_OF_TURN_TOKEN|>"
