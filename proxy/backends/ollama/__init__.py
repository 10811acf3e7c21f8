"""Ollama, on its own `/api/chat`. Its OpenAI route cuts long prompts in silence, and hides how an answer has ended."""

from proxy.backends.ollama.adapter import Ollama

__all__ = ["Ollama"]
