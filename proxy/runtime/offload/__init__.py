"""Keeping slow work off the event loop, in a thread or in a worker process."""
