# A Python list of calls with no marker, for which some templates of Llama 3.2, Llama 4, Gemma 3 and ToolACE ask.
detect:
  all: ["[func_name1(", "func_name2("]
calls:
  bare: true
  section:
    open: "["
    separator: ", "
    close: "]"
  open: "{name}"
  literals: &literals {open: "(", assign: "=", close: ")"}
siblings:
  - {section: {open: "<|python_start|>[", separator: ", ", close: "]<|python_end|>"}, open: "{name}", literals: *literals}
  - {section: {open: "<|python_tag|>[", separator: ", ", close: "]"}, open: "{name}", literals: *literals}
  - llama-3
  - hermes
