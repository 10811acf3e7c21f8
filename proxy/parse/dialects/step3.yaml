# Step3. The prompt opens the reasoning.
detect:
  all: ["<steptml:invoke"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n"
calls:
  section: &section
    open: "<｜tool_calls_begin｜>"
    close: "<｜tool_calls_end｜>"
  open: '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="{name}">'
  tags: &tags
    open: '<steptml:parameter name="{key}">'
    close: "</steptml:parameter>"
  close: &close "</steptml:invoke><｜tool_call_end｜>"
siblings:
  - {section: *section, open: '<｜tool_call_begin｜><steptml:invoke name="{name}">', tags: *tags, close: *close}
  - hermes
