# Gemma 4.
detect:
  all: ["<|tool_call>"]
reasoning:
  open: ["<|channel>thought\n", "<|channel><|channel>thought", "<|channel>"]
  close: "\n<channel|>"
calls:
  open: "<|tool_call>call:{name}"
  literals:
    raw_quote: '<|"|>'
  close: "<tool_call|>"
siblings: [hermes]
# The first is printed after calls. An empty thought, or its closer alone, may trail the answer.
end: ["<|tool_response>", "<|channel>thought", "<channel|>"]
