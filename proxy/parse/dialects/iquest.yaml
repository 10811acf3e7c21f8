# IQuest Q1: the calls of GLM, in another tag.
detect:
  all: ["<iquest_tool_call>", "<arg_key>"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  open: "<iquest_tool_call>{name}"
  tags:
    open: "<arg_key>{key}</arg_key><arg_value>"
    close: "</arg_value>"
  close: "</iquest_tool_call>"
siblings: [glm, hermes]
