# PLaMo 3.
detect:
  all: ["<|plamo:begin_tool_request"]
reasoning:
  open: "<|plamo:begin_think:plamo|>"
  close: "<|plamo:end_think:plamo|>"
calls:
  section:
    open: "<|plamo:begin_tool_requests:plamo|>"
    close: "<|plamo:end_tool_requests:plamo|>"
  open: "<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>{name}<|plamo:end_tool_name:plamo|>\
    <|plamo:begin_tool_arguments:plamo|><|plamo:constrain|>json<|plamo:msg|>"
  close: "<|plamo:end_tool_arguments:plamo|><|plamo:end_tool_request:plamo|>"
siblings: [hermes]
end: "<|plamo:tag|>"
