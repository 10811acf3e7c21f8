# DeepSeek V3.2.
detect:
  all: ["｜DSML｜", "function_calls"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  section:
    open: "\n\n<｜DSML｜function_calls>\n"
    close: "</｜DSML｜function_calls>"
  open: "<｜DSML｜invoke name=\"{name}\">\n"
  tags:
    open: '<｜DSML｜parameter name="{key}" string="{type}">'
    close: "</｜DSML｜parameter>\n"
    string_type: "true"
    other_types: ["false"]
  close: "</｜DSML｜invoke>\n"
siblings: [deepseek-v4, hermes]
preserve: ["｜DSML｜"]
