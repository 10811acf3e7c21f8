# Xing 4.0: the calls of GLM, with other tags for the arguments.
detect:
  all: ["<param_key>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  open: "<tool_call>{name}"
  tags:
    open: "<param_key>{key}</param_key><param_value>"
    close: "</param_value>"
  close: "</tool_call>"
siblings: [hermes]
