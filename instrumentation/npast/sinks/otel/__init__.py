"""One OpenTelemetry span for each generation, with an event for each token."""
