# Command R+, with its template for tool use.
detect:
  all: ["directly-answer"]
  none: ["<|START_ACTION|>"]
calls:
  section:
    open: "\nAction:\n```json\n[\n"
    separator: ",\n"
    close: "\n]\n```"
  members:
    name: [tool_name, name]
    arguments: [parameters, arguments]
siblings: [hermes]
