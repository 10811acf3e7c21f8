# Apertus. A call is a JSON object whose only key is the tool's name.
detect:
  all: ["<|tools_prefix|>"]
reasoning:
  open: "<|inner_prefix|>"
  close: "<|inner_suffix|>"
calls:
  section:
    open: "<|tools_prefix|>["
    separator: ", "
    close: "]<|tools_suffix|>"
  open: '{ "{name}": '
  close: "}"
siblings: [hermes]
