# Inkling 1 and 2. A token ends each header, and gives the kind of the message.
detect:
  all: ["<|content_invoke_tool_json|>"]
channels:
  start: "<|message_model|>"
  body: ["<|content_text|>", "<|content_thinking|>", "<|content_invoke_tool_json|>"]
  end: "<|end_message|>"
  reasoning: "<|content_thinking|>"
  answer: "<|content_text|>"
  calls: ["{name}<|content_invoke_tool_json|>", "<|content_invoke_tool_json|>"]
calls:
  members:
    name: [name]
    arguments: [args, arguments]
end: "<|content_model_end_sampling|>"
efforts: {none: none, xhigh: max}
