# Granite 20B Function Calling. A call has no closer.
detect:
  all: ["<|function_call_library|>"]
calls:
  open: "\n<function_call> "
  members:
    name: [name]
    arguments: [arguments, parameters]
siblings: [hermes]
