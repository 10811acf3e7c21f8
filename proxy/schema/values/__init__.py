"""Single values: their other spellings, whether a conversation states them, and their places in JSON text."""
