"""llama-server's protocol, which the built-in engine speaks too."""
