# FireFunction v2.
detect:
  all: ["functools["]
calls:
  section:
    open: " functools["
    separator: ", "
    close: "]"
  members:
    name: [name]
    arguments: [arguments, parameters]
siblings: [hermes]
