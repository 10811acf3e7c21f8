# The later LongCat models, which write arguments in tags like GLM's.
detect:
  all: ["<longcat_arg_key>"]
reasoning:
  open: "<longcat_think>\n"
  close: "\n</longcat_think>\n"
calls:
  open: "\n<longcat_tool_call>{name}\n"
  tags:
    open: "<longcat_arg_key>{key}</longcat_arg_key>\n<longcat_arg_value>"
    close: "</longcat_arg_value>\n"
  close: "</longcat_tool_call>"
siblings: [longcat, hermes]
