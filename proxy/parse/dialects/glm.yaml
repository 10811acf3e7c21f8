# GLM 4.5 to 4.7, Ling 3.0 and Spark 2.5. They differ only in the newlines between tags.
detect:
  all: ["<arg_key>"]
  none: ["</assistant>"]
reasoning:
  open: "<think>"
  close: "</think>\n"
calls:
  open: "\n<tool_call>{name}\n"
  tags:
    open: "<arg_key>{key}</arg_key>\n<arg_value>"
    close: "</arg_value>\n"
  close: "</tool_call>"
siblings: [hermes, qwen3-coder]
