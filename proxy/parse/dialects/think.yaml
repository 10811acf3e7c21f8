# A template with think tags and no known call syntax.
detect:
  all: ["<think>"]
  rank: -2
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
