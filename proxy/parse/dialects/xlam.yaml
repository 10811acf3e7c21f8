# xLAM 2. Calls are a JSON list with no marker, which the model may also wrap as its base model would.
detect:
  all: ["make calls in a single JSON array"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  bare: true
  section:
    open: "["
    separator: ", "
    close: "]"
  members: &members
    name: [name]
    arguments: [arguments, parameters]
siblings:
  - {section: {open: "<tool_call>[", separator: ",", close: "]</tool_call>"}, members: *members}
  - {section: {open: "```json\n[", separator: ",", close: "]\n```"}, members: *members}
  - mistral-nemo
  - hermes
