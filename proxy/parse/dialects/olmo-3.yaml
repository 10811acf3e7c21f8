# Olmo 3. Each call is a line of Python.
detect:
  all: ["<function_calls>", "<functions>"]
  none: ["<invoke"]
reasoning:
  open: "<think>"
  close: "\n</think>\n\n"
calls:
  section:
    open: "<function_calls>"
    separator: "\n"
    close: "</function_calls>"
  open: "{name}"
  literals: {open: "(", assign: "=", close: ")"}
siblings: [hermes]
