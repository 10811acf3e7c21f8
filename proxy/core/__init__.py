"""The vocabulary that all other layers share: a request, the events of an answer, and errors."""
