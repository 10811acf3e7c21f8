# MiniCPM5.
detect:
  all: ["<param name="]
  none: ["<ifm|tool_calls>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  open: "\n<function name=\"{name}\">"
  tags:
    open: '<param name="{key}">'
    close: "</param>"
    quote: {open: "<![CDATA[", close: "]]>"}
  literals: {}
  close: "</function>"
siblings: [hermes]
