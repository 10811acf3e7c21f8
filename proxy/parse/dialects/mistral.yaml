# Ministral 3 and Devstral.
detect:
  all: ["[TOOL_CALLS]", "[ARGS]"]
  none: ["[CALL_ID]"]
reasoning:
  open: "[THINK]"
  close: "[/THINK]"
calls:
  open: "[TOOL_CALLS]{name}[ARGS]"
siblings: [mistral-small, mistral-nemo, {open: "[TOOL_CALLS]{name}"}, hermes]
