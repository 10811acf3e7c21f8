# GigaChat 3.1.
detect:
  all: ["<|role_sep|>", "<|function_call|>"]
calls:
  open: "<|function_call|>"
  members:
    name: [name]
    arguments: [arguments, parameters]
siblings: [hermes]
end: "<|message_sep|>"
