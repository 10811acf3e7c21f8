# A template with no known syntax: all that the model writes is content.
detect:
  rank: -3
