"""Checks of the fields that are passed on to a backend, for the values that would kill llama.cpp."""
