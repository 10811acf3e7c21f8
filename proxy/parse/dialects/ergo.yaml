# Ergo. The prompt opens the reasoning.
detect:
  all: ["<ctrl1>", "<ctrl3>"]
reasoning:
  open: "<ctrl1>"
  close: "<ctrl2>"
calls:
  open: "<ctrl3>"
  members:
    name: [name]
    arguments: [arguments, parameters]
  close: "<ctrl4>"
siblings: [hermes]
