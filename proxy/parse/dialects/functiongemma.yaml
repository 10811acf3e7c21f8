# FunctionGemma: the calls of Gemma 4, with other tokens.
detect:
  all: ["<start_function_call>"]
calls:
  open: "<start_function_call>call:{name}"
  literals:
    raw_quote: "<escape>"
  close: "<end_function_call>"
siblings: [hermes]
end: "<start_function_response>"
