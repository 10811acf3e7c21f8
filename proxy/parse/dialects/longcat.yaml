# LongCat Flash.
detect:
  all: ["<longcat_tool_call>"]
  none: ["<longcat_arg_key>"]
reasoning:
  open: "<longcat_think>\n"
  close: "\n</longcat_think>\n"
calls:
  open: "\n<longcat_tool_call>\n"
  members:
    name: [name]
    arguments: [arguments, parameters]
  close: "\n</longcat_tool_call>"
siblings: [longcat-tags, hermes]
