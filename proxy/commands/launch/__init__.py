"""`truestream launch`. `agents.py` says what each coding agent must be told, and `command.py` starts it."""
