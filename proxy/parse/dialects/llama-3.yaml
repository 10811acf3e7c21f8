# Llama 3.1, 3.2 and 3.3. A call is JSON with no marker.
detect:
  all: ["Environment: ipython"]
  none: ["<function=", ">>>all"]
calls:
  section:
    separator: "; "
  members: &members
    name: [name]
    arguments: [parameters, arguments]
siblings:
  - section: {open: "<|python_tag|>", separator: "; "}
    members: *members
  - open: "<|python_tag|>{name}.call"
    literals: {open: "(", assign: "=", close: ")"}
  - open: "<|python_tag|>"
    code: [python, ipython, code_interpreter]
  - functionary-3.1
  - hermes
