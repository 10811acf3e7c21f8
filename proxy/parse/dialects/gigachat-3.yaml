# GigaChat 3. A call is a message of its own.
detect:
  all: ["<|role_sep|>"]
  none: ["<|function_call|>"]
calls:
  open: "<|message_sep|>\n\nfunction call<|role_sep|>\n"
  members:
    name: [name]
    arguments: [arguments, parameters]
siblings: [gigachat-3.1, hermes]
end: "<|message_sep|>"
# In its vocabulary the newlines are part of the tokens.
preserve: ["<|message_sep|>\n\n", "<|role_sep|>\n"]
