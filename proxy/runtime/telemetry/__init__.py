"""The metrics, the log, traces, and the recent past for the status page."""
