# gpt-oss.
detect:
  all: ["<|channel|>"]
  none: ["llm-jp-harmony"]
channels:
  start: "<|start|>assistant"
  header: ["<|channel|>", "to="]
  body: "<|message|>"
  end: "<|end|>"
  reasoning: "<|channel|>analysis"
  recipient: "to=functions."
  answer: "<|channel|>final"
  calls:
    - " to=functions.{name}<|channel|>commentary"
    - " to=functions.{name}<|channel|>analysis"
    - "<|channel|>commentary to=functions.{name}"
    - "<|channel|>analysis to=functions.{name}"
  preambles: ["<|channel|>commentary"]
  labels: [" json", " code", " <|constrain|>json", "<|constrain|>json", " <|constrain|>JSON", " "]
end: "<|call|>"
preserve: ["<|constrain|>"]
# These models always reason, at one of three efforts.
efforts: {none: low, minimal: low, xhigh: high, max: high}
