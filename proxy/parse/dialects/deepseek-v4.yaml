# DeepSeek V4 and V4 Flash: V3.2 with another envelope.
detect:
  all: ["｜DSML｜"]
  none: ["function_calls", " calls>"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  section:
    open: "\n\n<｜DSML｜tool_calls>\n"
    close: "</｜DSML｜tool_calls>"
  open: "<｜DSML｜invoke name=\"{name}\">\n"
  tags:
    open: '<｜DSML｜parameter name="{key}" string="{type}">'
    close: "</｜DSML｜parameter>\n"
    string_type: "true"
    other_types: ["false"]
  close: "</｜DSML｜invoke>\n"
siblings: [deepseek-v3.2, deepseek-v4.1, hermes]
preserve: ["｜DSML｜"]
