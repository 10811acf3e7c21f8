# Granite 3.2, which marks its reasoning with phrases.
detect:
  all: ["<|start_of_role|>", "Here is my thought process:"]
reasoning:
  open: "Here is my thought process:\n"
  close: "\n\nHere is my response:\n"
calls: granite-3
siblings: [hermes]
