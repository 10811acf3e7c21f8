# Kimi-VL Thinking. Its template does not show the markers of its reasoning.
detect:
  all: ["<|im_middle|>", "<|media_start|>"]
  none: ["tool_call"]
reasoning:
  open: "◁think▷"
  close: "◁/think▷"
