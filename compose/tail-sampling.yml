# Keep errors, slow requests and those with findings, and a few of the rest.
services:
  collector:
    command: [--config=/config/otelcol.yml, --config=/config/tail-sampling.yml]
    environment:
      SLOW_MS:
      KEEP_PERCENT:
