# DeepSeek V4.1: V4 with a space before the name of each tag.
detect:
  all: ["｜DSML｜", " calls>"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  section:
    open: "\n\n<｜DSML｜ calls>\n"
    close: "</｜DSML｜ calls>"
  open: "<｜DSML｜ invoke name=\"{name}\">\n"
  tags:
    open: '<｜DSML｜ parameter name="{key}" string="{type}">'
    close: ["</｜DSML｜ parameter>\n", "</｜DSML｜parameter>"]
    string_type: "true"
    other_types: ["false"]
  close: "</｜DSML｜ invoke>\n"
siblings: [deepseek-v4, deepseek-v3.2, hermes]
preserve: ["｜DSML｜"]
