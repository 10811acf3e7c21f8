# ERNIE 5.5.
detect:
  all: ["<ernie:tool_call>"]
reasoning:
  open: "<ernie:think>\n"
  close: "\n</ernie:think>\n\n"
calls:
  section:
    open: "\n<ernie:tool_call>\n"
    close: "</ernie:tool_call>"
  open: "<invoke name=\"{name}\">\n"
  tags:
    open: '<parameter name="{key}">'
    close: "</parameter>\n"
  close: "</invoke>\n"
siblings: [hermes]
