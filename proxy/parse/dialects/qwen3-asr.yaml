# Qwen3-ASR. What precedes the transcript names the language. It has no opener but the end of the prompt.
detect:
  all: ["<asr_text>"]
reasoning:
  open: "|>assistant\n"
  close: "<asr_text>"
