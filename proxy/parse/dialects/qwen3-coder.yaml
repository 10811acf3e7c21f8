# Qwen3-Coder and Qwen3.5; Nemotron 3, StepFun 3.5 and LFM3 write the same.
detect:
  all: ["<tool_call>", "<parameter="]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  open: "\n\n<tool_call>\n<function={name}>\n"
  tags:
    open: "<parameter={key}>\n"
    close: "\n</parameter>\n"
  close: "</function>\n</tool_call>"
siblings: [hermes]
