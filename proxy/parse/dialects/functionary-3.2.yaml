# Functionary 3.2. Each part of a turn names its recipient, and `all` is the user.
detect:
  all: [">>>all"]
prompted: ">>>"
content:
  open: ">>>all\n"
  always: true
calls:
  open: ">>>{name}\n"
  code: [python]
siblings: [hermes]
