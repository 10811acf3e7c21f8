# gpt-oss.
detect:
  all: ["<|channel|>"]
channels:
  start: "<|start|>assistant"
  header: ["<|channel|>", "to="]
  body: "<|message|>"
  end: "<|end|>"
  reasoning: "<|channel|>analysis"
  recipient: "to=functions."
  answer: "<|channel|>final"
preserve: ["<|constrain|>"]
# These models always reason, at one of three efforts.
efforts: {none: low, minimal: low, xhigh: high, max: high}
