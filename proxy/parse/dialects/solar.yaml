# Solar Open. A token ends each header, and gives the kind of the message.
detect:
  all: ["<|tool_call:begin|>"]
channels:
  start: "<|begin|>assistant"
  body: ["<|content|>", "<|think|>", "<|tool_calls|>"]
  end: "<|end|>"
  reasoning: "<|think|>"
  answer: "<|content|>"
  calls: ["<|tool_calls|>"]
calls:
  open: "<|tool_call:begin|>{id}<|tool_call:name|>{name}<|tool_call:args|>"
  close: "<|tool_call:end|>"
end: ["<|calls|>", "<|flush|>"]
efforts: {none: low}
