# Mistral Small 3.2.
detect:
  all: ["[TOOL_CALLS]", "[CALL_ID]"]
reasoning:
  open: "[THINK]"
  close: "[/THINK]"
calls:
  open: "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]"
siblings: [mistral, mistral-nemo, {open: "[TOOL_CALLS]{name}"}, hermes]
