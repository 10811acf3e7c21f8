# Hunyuan Hy3.
detect:
  all: ["hy_eos"]
reasoning:
  open: "<think:opensource>"
  close: "</think:opensource>"
calls:
  section:
    open: "<tool_calls:opensource>\n"
    close: "</tool_calls:opensource>"
  open: "<tool_call:opensource>{name}<tool_sep:opensource>\n"
  tags:
    open: "<arg_key:opensource>{key}</arg_key:opensource>\n<arg_value:opensource>"
    close: "</arg_value:opensource>\n"
  close: "</tool_call:opensource>\n"
siblings: [hermes]
# The effort is its only switch.
efforts: {none: no_think, on: high, minimal: low, medium: high, xhigh: high, max: high}
