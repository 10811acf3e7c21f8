# Nemotron Nano v2.
detect:
  all: ["<TOOLCALL>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  section:
    open: "\n<TOOLCALL>["
    separator: ", "
    close: "]</TOOLCALL>"
  members:
    name: [name]
    arguments: [arguments, parameters]
siblings: [hermes]
