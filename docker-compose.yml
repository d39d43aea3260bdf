# npast with the Collector, Jaeger, Prometheus, Alertmanager and Grafana. See docs/stack.md.
name: npast

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 6

services:
  npast:
    <<: *service
    build: { context: ., dockerfile: docker/Dockerfile, target: serve }
    environment:
      NPAST_MODEL: ${NPAST_MODEL:-demo}
      NPAST_JAEGER_URL: http://localhost:16686
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      NPAST_SPAN_PROMPT: ${NPAST_SPAN_PROMPT:-new}
      # The viewer needs no key, since the port below is on loopback: through it, this machine
      # seems to be another. If you publish the port more widely, set NPAST_API_KEY.
      NPAST_ALLOW_FROM: 0.0.0.0/0 ::/0
      # These pass through if they are set.
      NPAST_API_KEY:
      NPAST_CONTENT:
      NPAST_N_CTX:
      NPAST_N_GPU_LAYERS:
      NPAST_THREADS:
      HF_TOKEN:
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - npast:/data
      - ${NPAST_MODELS:-./models}:/models:ro
    stop_grace_period: 30s # To end requests and flush their telemetry.
    depends_on:
      collector: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
      start_period: 30m # The first start downloads the model.

  traffic:
    <<: *service
    profiles: [traffic]
    image: python:3.12.11-alpine
    user: nobody
    init: true
    command: [python, /traffic.py, "http://npast:8000"]
    environment:
      NPAST_API_KEY:
    volumes: ["./docker/traffic.py:/traffic.py:ro"]
    depends_on:
      npast: { condition: service_healthy }

  # A new volume belongs to root, and the Collector's image has no program for a health check.
  prepare:
    image: busybox:1.37.0-musl
    command: [sh, -c, "chown 10001 /collector /jaeger && cp -f /bin/busybox /tools/wget"]
    volumes: ["collector:/collector", "jaeger:/jaeger", "tools:/tools"]

  collector:
    <<: *service
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/config/otelcol.yml]
    mem_limit: 1g
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["./collector:/config:ro", "collector:/data", "tools:/tools:ro"]
    depends_on:
      prepare: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD, /tools/wget, -qO-, "http://127.0.0.1:13133/"]

  jaeger:
    <<: *service
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/config/jaeger.yml]
    environment:
      TRACE_RETENTION:
    ports: ["127.0.0.1:16686:16686"]
    volumes: ["./collector:/config:ro", "jaeger:/data", "tools:/tools:ro"]
    depends_on:
      prepare: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD, /tools/wget, -qO-, "http://127.0.0.1:13133/status"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/config/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=15d
      - --enable-feature=exemplar-storage
      - --web.external-url=http://localhost:9090
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./collector:/config:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.35.0
    command:
      - --config.file=/config/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./collector:/config:ro", "alertmanager:/alertmanager"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO-, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:11.6.16
    environment:
      # No login, since the port is on loopback. An editor may follow links into Explore.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/serving.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/json:/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]
      start_period: 1m

volumes:
  npast:
  collector:
  jaeger:
  prometheus:
  alertmanager:
  grafana:
  tools:
