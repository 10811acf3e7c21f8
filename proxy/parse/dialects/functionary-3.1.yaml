# Functionary 3.1.
detect:
  all: ["<function=", "<|start_header_id|>"]
  none: ["<parameter="]
calls:
  open: "<function={name}>"
  close: "</function>"
siblings:
  - open: "<|python_tag|>"
    code: [python, ipython, code_interpreter]
  - hermes
