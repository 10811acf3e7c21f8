# K2 Horizon. The effort chooses the think tag, and the closer need not match it.
detect:
  all: ["<ifm|tool_calls>"]
reasoning:
  open: ["<ifm|think>\n", "<ifm|think_fast>", "<ifm|think_faster>"]
  close: ["</ifm|think>", "</ifm|think_fast>", "</ifm|think_faster>"]
calls:
  section: &section
    open: "<ifm|tool_calls>\n"
    close: "</ifm|tool_calls>"
  open: "<ifm|tool_call>{name}\n"
  tags:
    open: "<ifm|arg_key>{key}</ifm|arg_key>\n<ifm|arg_value>"
    close: "</ifm|arg_value>\n"
  close: "</ifm|tool_call>\n"
variants:
  - when: {tool_call_format: xml_typed}
    calls:
      section: *section
      open: "<ifm|tool_call>{name}\n"
      tags:
        open: "<ifm|arg_key>{key}</ifm|arg_key>\n<ifm|arg_type>{type}</ifm|arg_type>\n<ifm|arg_value>"
        close: "</ifm|arg_value>\n"
      close: "</ifm|tool_call>\n"
  - when: {tool_call_format: json}
    calls: &json
      section: *section
      open: "<ifm|tool_call>"
      members:
        name: [name]
        arguments: [arguments, parameters]
      close: "</ifm|tool_call>\n"
siblings: [*json, hermes]
efforts: {none: low, minimal: low, xhigh: high, max: high}
