# Apriel 1.5 and 1.6. The prompt of 1.6 opens the reasoning, and 1.5 writes the phrase itself.
detect:
  all: ["[BEGIN FINAL RESPONSE]"]
reasoning:
  open: "Here are my reasoning steps:\n"
  close: "\n[BEGIN FINAL RESPONSE]\n"
calls:
  section:
    open: "\n<tool_calls>["
    separator: ", "
    close: "]</tool_calls>"
  members:
    name: [name]
    arguments: [arguments, parameters]
    id: id
siblings: [hermes]
end: ["\n[END FINAL RESPONSE]", "<|end|>"]
