"""OpenAI's chat route as backends speak it, and the deltas into which any chat route's answer is read."""
