# The preview of Hunyuan Hy3, whose tags have no suffix.
detect:
  all: ["<tool_sep>", "<arg_key>"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  section:
    open: "<tool_calls>\n"
    close: "</tool_calls>"
  open: "<tool_call>{name}<tool_sep>\n"
  tags:
    open: "<arg_key>{key}</arg_key>\n<arg_value>"
    close: "</arg_value>\n"
  close: "</tool_call>\n"
siblings: [hermes]
# The effort is its only switch.
efforts: {none: no_think, on: high, minimal: low, medium: high, xhigh: high, max: high}
