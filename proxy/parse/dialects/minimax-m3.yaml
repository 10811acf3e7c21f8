# MiniMax M3. One token, ]<]minimax[>[, comes before each tag of a call.
detect:
  all: ["]<]minimax[>["]
reasoning:
  open: "<mm:think>"
  close: "</mm:think>"
calls:
  section:
    open: "]<]minimax[>[<tool_call>\n"
    close: "]<]minimax[>[</tool_call>"
  open: ']<]minimax[>[<invoke name="{name}">'
  elements:
    open: "]<]minimax[>[<{key}>"
    close: "]<]minimax[>[</{key}>"
    item: item
  close: "]<]minimax[>[</invoke>\n"
siblings: [minimax-m2, hermes]
preserve: ["]<]minimax[>["]
