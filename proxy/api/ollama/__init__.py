"""Ollama's API, as of its version 0.24. Before a real Ollama, whatever needs no repair is passed through."""
