# The OpenTelemetry Collector: takes spans, and holds them on disk until Jaeger has them.
# The defaults are for Compose. The variables let the same file run anywhere.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ADDRESS:-0.0.0.0:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-0.0.0.0:4318}

processors:
  # Past this, senders are told to try again later. Compose's limit is a quarter higher.
  memory_limiter:
    check_interval: 1s
    limit_mib: 800
    spike_limit_mib: 200

exporters:
  otlp_http/jaeger:
    endpoint: ${env:JAEGER_OTLP_URL:-http://jaeger:4318}
    timeout: 60s
    retry_on_failure:
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0 # For as long as it takes.
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 2000000000
      num_consumers: 2
      # In bytes, which the batch processor cannot count. A span is up to 4 MB and Jaeger takes 20.
      batch:
        sizer: bytes
        flush_timeout: 500ms
        min_size: 1000000
        max_size: 8000000

extensions:
  file_storage:
    directory: ${env:DATA_DIR:-/data}
    compaction:
      directory: ${env:DATA_DIR:-/data}
      on_rebound: true
  health_check:
    endpoint: ${env:HEALTH_ADDRESS:-0.0.0.0:13133}

service:
  extensions: [file_storage, health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/jaeger]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:METRICS_HOST:-0.0.0.0}
                port: ${env:METRICS_PORT:-8888}
                without_type_suffix: true
                without_units: true
