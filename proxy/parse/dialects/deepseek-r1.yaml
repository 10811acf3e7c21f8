# DeepSeek R1 and its distills.
detect:
  all: ["<｜tool▁sep｜>", "```json"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
  section:
    open: "<｜tool▁calls▁begin｜>"
    separator: "\n"
    close: "<｜tool▁calls▁end｜>"
  open: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n"
  close: "\n```<｜tool▁call▁end｜>"
siblings: [deepseek-v3.1, hermes]
