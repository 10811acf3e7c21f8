"""What the gateway costs, measured from outside. `__main__.py` is the command."""
