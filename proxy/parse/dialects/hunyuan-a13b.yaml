# Hunyuan A13B. Where there are tools, its prompt asks that an answer begin with the word for "assistant".
detect:
  all: ["<|extra_0|>", "<|extra_4|>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n"
content:
  open: ["<answer>\n", "<answer>\n助手：", "助手："]
  close: "\n</answer>"
calls: jamba
siblings: [hermes]
