"""What every layer above needs of the running program: settings, telemetry, the store, and threads and processes."""
