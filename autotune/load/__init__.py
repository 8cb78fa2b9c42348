"""The load generator: payloads, protocols and schedules in, a Measurement out."""
