# Llama 4. A call is JSON with no marker, as the template asks, or the Python list on which the model was trained.
detect:
  all: ["<|header_start|>", '"parameters": ']
  none: ["[func_name1("]
# The template puts the text beside past calls between these tokens, and the model puts calls there too.
content:
  open: ["<|python_start|>", "<|python_start|><|python_end|>"]
  close: "<|python_end|>"
calls: llama-3
siblings:
  - pythonic
  - section: {open: "<|python_start|>[", separator: ", ", close: "]<|python_end|>"}
    open: "{name}"
    literals: {open: "(", assign: "=", close: ")"}
  - section: {open: "<|python_start|>", separator: "; ", close: "<|python_end|>"}
    members: &members {name: [name], arguments: [parameters, arguments]}
  - section: {open: "<|python_end|>", separator: "; "}
    members: *members
  - functionary-3.1
  - hermes
