# dots.
detect:
  all: ["<dots_function_call>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  section:
    open: "\n<dots_function_call>\n"
    close: "</dots_function_call>"
  open: "<invoke name=\"{name}\">\n"
  tags:
    open: '<parameter name="{key}">'
    close: "</parameter>\n"
  close: "</invoke>\n"
siblings:
  - open: "<dots_function_call>"
    members: {name: [name], arguments: [arguments, parameters]}
    close: "</dots_function_call>"
  - hermes
