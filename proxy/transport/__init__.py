"""HTTP to a server of any kind: connections, streams, time-outs and error bodies."""
