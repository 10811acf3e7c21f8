# Kimi K3. The prompt opens the reasoning, or else the response. The model may skip the closer of its reasoning.
detect:
  all: ["<|end_of_msg|>"]
reasoning:
  open: "<|open|>think<|sep|>"
  close: ["<|close|>think<|sep|><|open|>response<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>"]
calls:
  section:
    open: "<|open|>tools<|sep|>"
    close: "<|close|>tools<|sep|>"
  open: '<|open|>call tool="{name}" index="{index}"<|sep|>'
  tags:
    open: '<|open|>argument key="{key}" type="{type}"<|sep|>'
    close: "<|close|>argument<|sep|>"
    string_type: string
    other_types: [number, integer, boolean, object, array, "null"]
    escapes: {"&": "&amp;", '"': "&quot;"}
  close: "<|close|>call<|sep|>"
siblings:
  - section:
      open: "<|open|>tools<|sep|>"
      close: "<|close|>tools<|sep|>"
    open: '<|open|>call tool="{name}" index="{index}"<|sep|><|open|>json type="object"<|sep|>'
    close: "<|close|>json<|sep|><|close|>call<|sep|>"
  - hermes
end: ["<|close|>response<|sep|>", "<|close|>message<|sep|>"]
effort_variable: thinking_effort
efforts: {minimal: low, medium: high, xhigh: max}
