# GigaChat 3.5 and 4: the tags of DeepSeek V4, with another token.
detect:
  all: ["｜GCML｜", "role_sep", "tool_calls"]
reasoning:
  open: "<think>"
  close: "</think>\n\n"
calls:
  section:
    open: "\n\n<｜GCML｜tool_calls>\n"
    close: "</｜GCML｜tool_calls>"
  open: "<｜GCML｜invoke name=\"{name}\">\n"
  tags:
    open: '<｜GCML｜parameter name="{key}" string="{type}">'
    close: "</｜GCML｜parameter>\n"
    string_type: "true"
    other_types: ["false"]
  close: "</｜GCML｜invoke>\n"
siblings: [hermes]
end: "<|message_sep|>"
preserve: ["｜GCML｜", "<|message_sep|>\n\n"]
