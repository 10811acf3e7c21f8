# Muse Glimmer and Muse Spark. Each message names its recipient.
detect:
  all: ["<atem:invoke"]
channels:
  start: "<|start|>assistant"
  header: ["to="]
  body: "<|message|>"
  end: "<|eom|>"
  reasoning: " to=self"
  recipient: "to="
  answer: " to=user"
  calls: [" to={name}"]
  preambles: [" to=commentary"]
calls:
  section:
    open: "<atem:function_calls>\n"
    close: "</atem:function_calls>"
  open: "<atem:invoke name=\"{name}\">\n"
  tags:
    open: '<atem:parameter name="{key}">'
    close: "</atem:parameter>\n"
  close: "</atem:invoke>\n"
end: "<|eot|>"
efforts: {none: minimal, xhigh: high, max: high}
