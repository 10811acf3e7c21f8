# LLM-jp 4.1: Harmony, with a space after each control token.
detect:
  all: ["llm-jp-harmony"]
channels:
  start: ["<|start|> assistant", "<|start|>assistant"]
  header: ["<|channel|>", "to="]
  body: "<|message|> "
  end: "<|end|>"
  reasoning: "<|channel|> analysis"
  recipient: "to=functions."
  answer: "<|channel|> final"
  calls:
    - " to=functions.{name}<|channel|> commentary"
    - "<|channel|> commentary to=functions.{name}"
  preambles: ["<|channel|> commentary"]
  labels: [" json", " <|constrain|> json"]
end: "<|call|>"
preserve: ["<|constrain|>"]
efforts: {none: low, minimal: low, xhigh: high, max: high}
