rule_files: [../thresholds.yml, ../alerts.yml]
evaluation_interval: 1m
group_eval_order: [npast-thresholds, npast]

tests:
  - name: an answer that stops fires
    interval: 1m
    input_series:
      - { series: 'npast_progress_age_seconds{instance="a", model="m", phase="predict"}', values: 0 0 0+60x5 }
    alert_rule_test:
      - { eval_time: 1m, alertname: NpastGenerationStalled, exp_alerts: [] }
      - eval_time: 4m
        alertname: NpastGenerationStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, model: m, phase: predict }
            exp_annotations:
              summary: A request to m has made no progress for 2m 0s
              runbook: docs/alerts.md#npastgenerationstalled

  - name: a long prompt is no stall
    interval: 1m
    input_series:
      - { series: 'npast_progress_age_seconds{instance="a", model="m", phase="prompt"}', values: 0+60x8 }
    alert_rule_test:
      - { eval_time: 8m, alertname: NpastGenerationStalled, exp_alerts: [] }

  - name: slow first tokens fire
    interval: 1m
    input_series:
      - { series: 'gen_ai_server_time_to_first_token_seconds_bucket{instance="a", gen_ai_request_model="m", le="10"}', values: 0x20 }
      - { series: 'gen_ai_server_time_to_first_token_seconds_bucket{instance="a", gen_ai_request_model="m", le="20"}', values: 0+10x20 }
      - { series: 'gen_ai_server_time_to_first_token_seconds_bucket{instance="a", gen_ai_request_model="m", le="+Inf"}', values: 0+10x20 }
    alert_rule_test:
      - eval_time: 10m
        alertname: NpastFirstTokenSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m }
            exp_annotations:
              summary: One in 20 requests to m waits 19.5s for its first token
              runbook: docs/alerts.md#npastfirsttokenslow

  - name: quick first tokens do not
    interval: 1m
    input_series:
      - { series: 'gen_ai_server_time_to_first_token_seconds_bucket{instance="a", gen_ai_request_model="m", le="10"}', values: 0+10x20 }
      - { series: 'gen_ai_server_time_to_first_token_seconds_bucket{instance="a", gen_ai_request_model="m", le="20"}', values: 0+10x20 }
      - { series: 'gen_ai_server_time_to_first_token_seconds_bucket{instance="a", gen_ai_request_model="m", le="+Inf"}', values: 0+10x20 }
    alert_rule_test:
      - { eval_time: 10m, alertname: NpastFirstTokenSlow, exp_alerts: [] }

  - name: a queue fires while it grows, and not while it drains
    interval: 1m
    input_series:
      - { series: 'npast_requests_waiting{instance="a", model="m"}', values: 0+4x10 38-2x10 }
    alert_rule_test:
      - eval_time: 8m
        alertname: NpastQueueGrowing
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m }
            exp_annotations:
              summary: 32 requests are waiting for m
              runbook: docs/alerts.md#npastqueuegrowing
      - { eval_time: 18m, alertname: NpastQueueGrowing, exp_alerts: [] }

  - name: errors fire
    interval: 1m
    input_series:
      - { series: 'npast_requests_total{instance="a", model="m", outcome="ok"}', values: 0+9x10 }
      - { series: 'npast_requests_total{instance="a", model="m", outcome="error"}', values: 0+1x10 }
    alert_rule_test:
      - eval_time: 8m
        alertname: NpastErrors
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, model: m }
            exp_annotations:
              summary: 10% of requests to m fail
              runbook: docs/alerts.md#npasterrors

  - name: the callers' own mistakes do not
    interval: 1m
    input_series:
      - { series: 'npast_requests_total{instance="a", model="m", outcome="ok"}', values: 0+9x10 }
      - { series: 'npast_requests_total{instance="a", model="m", outcome="rejected"}', values: 0+5x10 }
      - { series: 'npast_requests_total{instance="a", model="m", outcome="error"}', values: 0x10 }
    alert_rule_test:
      - { eval_time: 8m, alertname: NpastErrors, exp_alerts: [] }

  - name: full contexts fire
    interval: 1m
    input_series:
      - { series: 'npast_context_fill_ratio_bucket{instance="a", model="m", le="0.9"}', values: 0+5x20 }
      - { series: 'npast_context_fill_ratio_count{instance="a", model="m"}', values: 0+10x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: NpastContextNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m }
            exp_annotations:
              summary: 50% of requests to m use over 90% of the context
              runbook: docs/alerts.md#npastcontextnearlyfull

  - name: an occasional one does not
    interval: 1m
    input_series:
      - { series: 'npast_context_fill_ratio_bucket{instance="a", model="m", le="0.9"}', values: 0+9x20 }
      - { series: 'npast_context_fill_ratio_count{instance="a", model="m"}', values: 0+10x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: NpastContextNearlyFull, exp_alerts: [] }

  - name: a frequent finding fires
    interval: 1m
    input_series:
      - { series: 'npast_requests_total{instance="a", model="m", outcome="ok"}', values: 0+10x20 }
      - { series: 'npast_findings_total{instance="a", model="m", code="context_shift"}', values: 0+5x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: NpastFindings
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, code: context_shift }
            exp_annotations:
              summary: 50% of requests to m have context_shift
              runbook: docs/alerts.md#npastfindings

  - name: rare NaNs fire
    interval: 1m
    input_series:
      - { series: 'npast_requests_total{instance="a", model="m", outcome="ok"}', values: 0+100x20 }
      - { series: 'npast_findings_total{instance="a", model="m", code="non_finite_logits"}', values: 0+1x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: NpastFindings
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, code: non_finite_logits }
            exp_annotations:
              summary: 1% of requests to m have non_finite_logits
              runbook: docs/alerts.md#npastfindings

  - name: cut-offs and rare loops do not
    interval: 1m
    input_series:
      - { series: 'npast_requests_total{instance="a", model="m", outcome="ok"}', values: 0+10x20 }
      - { series: 'npast_findings_total{instance="a", model="m", code="length_cutoff"}', values: 0+10x20 }
      - { series: 'npast_findings_total{instance="a", model="m", code="repetition_loop"}', values: 0+1x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: NpastFindings, exp_alerts: [] }

  - name: GPU memory fires when nearly full, and not with the GiB that a fitted server leaves
    interval: 1m
    input_series:
      - { series: 'npast_gpu_memory_used_bytes{instance="a", gpu="0"}', values: 23000000000x10 23800000000x10 }
      - { series: 'npast_gpu_memory_total_bytes{instance="a", gpu="0"}', values: 24000000000x21 }
    alert_rule_test:
      - { eval_time: 9m, alertname: NpastGpuMemoryFull, exp_alerts: [] }
      - eval_time: 18m
        alertname: NpastGpuMemoryFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, gpu: "0" }
            exp_annotations:
              summary: GPU 0 has 99.17% of its memory in use
              runbook: docs/alerts.md#npastgpumemoryfull

  - name: lost spans fire, and shed alternatives do not
    interval: 1m
    input_series:
      - { series: 'npast_telemetry_dropped_total{instance="a", stage="otlp"}', values: 0x5 3x10 }
      - { series: 'npast_telemetry_dropped_total{instance="a", stage="span_budget"}', values: 0+9x15 }
    alert_rule_test:
      - { eval_time: 4m, alertname: NpastTelemetryDropped, exp_alerts: [] }
      - eval_time: 7m
        alertname: NpastTelemetryDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stage: otlp }
            exp_annotations:
              summary: Telemetry is being lost at the otlp stage
              runbook: docs/alerts.md#npasttelemetrydropped

  - name: the Collector's losses fire too
    interval: 1m
    input_series:
      - { series: 'otelcol_exporter_enqueue_failed_spans{instance="a"}', values: 0+2x10 }
      - { series: 'otelcol_exporter_send_failed_spans{instance="a"}', values: 0+2x10 }
    alert_rule_test:
      - eval_time: 7m
        alertname: NpastTelemetryDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stage: collector }
            exp_annotations:
              summary: Telemetry is being lost at the collector stage
              runbook: docs/alerts.md#npasttelemetrydropped

  - name: a target fires when it stays down, and not for a restart
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="npast"}', values: 1 0 1 1 0x5 }
    alert_rule_test:
      - { eval_time: 2m, alertname: NpastTargetDown, exp_alerts: [] }
      - eval_time: 8m
        alertname: NpastTargetDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, job: npast }
            exp_annotations:
              summary: a does not answer
              runbook: docs/alerts.md#npasttargetdown

  - name: a failed engine fires after its npast is gone, and for a quarter of an hour
    interval: 1m
    input_series:
      - { series: 'npast_engine_failure_timestamp_seconds{instance="npast:8080", reason="killed"}', values: _ _ 120 stale }
    alert_rule_test:
      - { eval_time: 1m, alertname: NpastEngineFailed, exp_alerts: [] }
      - eval_time: 12m
        alertname: NpastEngineFailed
        exp_alerts:
          - exp_labels: { severity: critical, instance: "npast:8080", reason: killed }
            exp_annotations:
              summary: "The engine of npast:8080 failed 10m 0s ago: killed"
              description: "Its runs: http://localhost:8080/npast/runs"
              runbook: docs/alerts.md#npastenginefailed
      - { eval_time: 18m, alertname: NpastEngineFailed, exp_alerts: [] }
