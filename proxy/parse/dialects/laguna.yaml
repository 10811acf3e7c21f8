# Laguna S 2.1, XS 2.1 and XS.2, which sometimes spell out the end of their turn.
detect:
  all: ["<arg_key>", "</assistant>"]
reasoning:
  open: "<think>\n"
  close: "\n</think>\n"
calls: glm
siblings: [hermes]
end: "\n</assistant>"
