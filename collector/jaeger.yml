# Jaeger v2, with its traces on disk. The defaults are for Compose.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-0.0.0.0:4318}

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:DATA_DIR:-/data}/keys
            values: ${env:DATA_DIR:-/data}/values
          ttl:
            spans: ${env:TRACE_RETENTION:-168h}
  jaeger_query:
    storage:
      traces: disk
    http:
      endpoint: ${env:QUERY_HTTP_ADDRESS:-0.0.0.0:16686}
    grpc:
      endpoint: ${env:QUERY_GRPC_ADDRESS:-0.0.0.0:16685}
  healthcheckv2:
    use_v2: true
    http:
      endpoint: ${env:HEALTH_ADDRESS:-0.0.0.0:13133}

service:
  extensions: [jaeger_storage, jaeger_query, healthcheckv2]
  pipelines:
    # No batch processor: the Collector must hear of a failed write, so that it tries again.
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:METRICS_HOST:-0.0.0.0}
                port: ${env:METRICS_PORT:-8888}
