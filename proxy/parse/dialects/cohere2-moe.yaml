# Cohere2 MoE: Command R7B with another wrapper around the answer.
detect:
  all: ["<|START_TEXT|>"]
reasoning:
  open: "<|START_THINKING|>"
  close: "<|END_THINKING|>"
content:
  open: ["<|START_TEXT|>", "<|START_RESPONSE|>"]
  close: ["<|END_TEXT|>", "<|END_RESPONSE|>"]
  always: true
calls: command-r7b
siblings: [hermes]
end: "<|END_OF_TURN_TOKEN|>"
