# Mistral Nemo.
detect:
  all: ["[TOOL_CALLS]"]
  none: ["[ARGS]"]
reasoning:
  open: "[THINK]"
  close: "[/THINK]"
calls:
  section:
    open: "[TOOL_CALLS]["
    separator: ", "
    close: "]"
  members:
    name: [name]
    arguments: [arguments, parameters]
    id: id
siblings: [mistral, mistral-small, hermes]
