# DeepSeek V3.1. The name comes before the separator, and in R1 after it.
detect:
  all: ["<｜tool▁sep｜>"]
  none: ["```json", "｜DSML｜"]
reasoning:
  open: "<think>"
  close: "</think>"
calls:
  section:
    open: "<｜tool▁calls▁begin｜>"
    close: "<｜tool▁calls▁end｜>"
  open: "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>"
  close: "<｜tool▁call▁end｜>"
siblings: [deepseek-r1, hermes]
