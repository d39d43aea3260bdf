# Thresholds are in thresholds.yml, and runbooks in docs/alerts.md.
groups:
  - name: npast
    rules:
      # Speeds are tokens over the time spent on them, not over the clock, so they do not fall
      # when traffic does. An idle server has no speed, and so no speed alert.
      - record: npast:tokens_per_second
        labels: { phase: predict }
        expr: |
          sum by (instance, model) (rate(npast_token_interval_seconds_count[2m]))
          / (sum by (instance, model) (rate(npast_token_interval_seconds_sum[2m])) > 0)
          # Behind `npast proxy`, an answer that is not streamed has a speed but no measured gaps.
          or
          sum by (instance, model) (label_replace(
            rate(gen_ai_server_time_per_output_token_seconds_count[2m]), "model", "$1", "gen_ai_request_model", "(.*)"
          ))
          / (sum by (instance, model) (label_replace(
            rate(gen_ai_server_time_per_output_token_seconds_sum[2m]), "model", "$1", "gen_ai_request_model", "(.*)"
          )) > 0)
      # A prompt of a few new tokens is all overhead, and says nothing of speed.
      - record: npast:tokens_per_second
        labels: { phase: prompt }
        expr: |
          (
            sum by (instance, model) (rate(npast_prompt_tokens_total[2m]) - rate(npast_cached_tokens_total[2m]))
            > 32 * sum by (instance, model) (rate(npast_prompt_duration_seconds_count[2m]))
          )
          / (sum by (instance, model) (rate(npast_prompt_duration_seconds_sum[2m])) > 0)
      # A replica too new to have a past of its own is held to that of its model.
      - record: npast:usual_tokens_per_second
        expr: |
          quantile_over_time(0.5, npast:tokens_per_second[6h] offset 10m)
          or
          npast:tokens_per_second * 0 + on (model, phase) group_left ()
          avg by (model, phase) (quantile_over_time(0.5, npast:tokens_per_second[6h] offset 10m))

      # What each part of the time costs a token, for the parts that can slow that phase.
      - record: npast:seconds_per_token
        labels: { phase: predict }
        expr: |
          sum by (instance, model, part) (rate(npast_time_spent_seconds_total{part!~"load|queue|prompt"}[2m]))
          / on (instance, model) group_left ()
          (sum by (instance, model) (rate(npast_predicted_tokens_total[2m])) > 0)
      - record: npast:seconds_per_token
        labels: { phase: prompt }
        expr: |
          sum by (instance, model, part) (rate(npast_time_spent_seconds_total{part=~"prompt|cache|others"}[2m]))
          / on (instance, model) group_left ()
          (sum by (instance, model) (rate(npast_prompt_tokens_total[2m]) - rate(npast_cached_tokens_total[2m])) > 0)
      - record: npast:usual_seconds_per_token
        expr: |
          quantile_over_time(0.5, npast:seconds_per_token[6h] offset 10m)
          or
          npast:seconds_per_token * 0 + on (model, phase, part) group_left ()
          avg by (model, phase, part) (quantile_over_time(0.5, npast:seconds_per_token[6h] offset 10m))

      - alert: NpastPredictSlow
        expr: npast:tokens_per_second{phase="predict"} < scalar(npast:limit:predict_tokens_per_second)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.model }} answers at {{ printf "%.1f" $value }} tokens per second'
          # It names the part that grew most, if that is by a tenth of a token's time, or else the
          # largest. The example's id is a gauge's value, and only toTime makes an integer of that.
          description: &where_the_time_went |-
            {{- $server := printf "instance=%q, model=%q" $labels.instance $labels.model -}}
            {{- $now := printf "npast:seconds_per_token{%s, phase=%q}" $server $labels.phase -}}
            {{- $grown := query (printf "topk(1, %[1]s - npast:usual_seconds_per_token > scalar(sum(%[1]s)) / 10)" $now) -}}
            {{- range or $grown (query (printf "topk(1, %s > 0)" $now)) -}}
              {{- if $grown -}}
                The part that grew is {{ .Labels.part }}, by {{ humanizeDuration .Value }} a token.
              {{- else -}}
                The largest part is {{ .Labels.part }}, at {{ humanizeDuration .Value }} a token.
              {{- end -}}
              {{- $address := reReplaceAll "^(npast|host.docker.internal):" "localhost:" $labels.instance -}}
              {{- range query (printf "count(npast_engine_failures_total{instance=%q})" $labels.instance) }} Run: http://{{ $address }}/npast/r/last?model={{ urlquery $labels.model }}
              {{- end -}}
              {{- range query (printf "npast_time_spent_example{%s, part=%q}" $server .Labels.part) }} Example: http://{{ $address }}/npast/g/{{ printf "%08x" (toTime .Value).Unix }}
              {{- end -}}
            {{- else -}}
              This server does not say where its time went.
            {{- end -}}
          runbook: docs/alerts.md#npastpredictslow
      - alert: NpastPromptSlow
        expr: npast:tokens_per_second{phase="prompt"} < scalar(npast:limit:prompt_tokens_per_second)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.model }} reads prompts at {{ printf "%.1f" $value }} tokens per second'
          description: *where_the_time_went
          runbook: docs/alerts.md#npastpromptslow
      - alert: NpastSpeedDropped
        expr: npast:tokens_per_second / npast:usual_tokens_per_second < scalar(npast:limit:speed_ratio)
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has {{ humanizePercentage $value }} of its usual {{ $labels.phase }} speed"
          description: *where_the_time_went
          runbook: docs/alerts.md#npastspeeddropped
      - alert: NpastGenerationStalled
        expr: |
          npast_progress_age_seconds{phase="predict"} > scalar(npast:limit:predict_stall_seconds)
          or npast_progress_age_seconds{phase="prompt"} > scalar(npast:limit:prompt_stall_seconds)
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "A request to {{ $labels.model }} has made no progress for {{ humanizeDuration $value }}"
          runbook: docs/alerts.md#npastgenerationstalled
      - alert: NpastFirstTokenSlow
        expr: |
          histogram_quantile(0.95, sum by (instance, model, le) (label_replace(
            rate(gen_ai_server_time_to_first_token_seconds_bucket[5m]),
            "model", "$1", "gen_ai_request_model", "(.*)"
          ))) > scalar(npast:limit:first_token_seconds)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "One in 20 requests to {{ $labels.model }} waits {{ humanizeDuration $value }} for its first token"
          runbook: docs/alerts.md#npastfirsttokenslow
      - alert: NpastQueueGrowing
        expr: |
          npast_requests_waiting > scalar(npast:limit:waiting_requests)
          and deriv(npast_requests_waiting[5m]) >= 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} requests are waiting for {{ $labels.model }}"
          runbook: docs/alerts.md#npastqueuegrowing
      - alert: NpastErrors
        expr: |
          sum by (instance, model) (rate(npast_requests_total{outcome="error"}[5m]))
          / sum by (instance, model) (rate(npast_requests_total[5m]))
          > scalar(npast:limit:error_ratio)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ humanizePercentage $value }} of requests to {{ $labels.model }} fail"
          runbook: docs/alerts.md#npasterrors
      # npast ends with its engine, so this reads the series' past. A restarted npast has it again.
      - alert: NpastEngineFailed
        expr: |
          time() - max by (instance, reason) (max_over_time(npast_engine_failure_timestamp_seconds[1h]))
          < scalar(npast:limit:failure_seconds)
        labels: { severity: critical }
        annotations:
          summary: "The engine of {{ $labels.instance }} failed {{ humanizeDuration $value }} ago: {{ $labels.reason }}"
          description: 'Its runs: http://{{ reReplaceAll "^(npast|host.docker.internal):" "localhost:" $labels.instance }}/npast/runs'
          runbook: docs/alerts.md#npastenginefailed
      - alert: NpastContextNearlyFull
        expr: |
          1 - sum by (instance, model) (rate(npast_context_fill_ratio_bucket{le="0.9"}[10m]))
          / sum by (instance, model) (rate(npast_context_fill_ratio_count[10m]))
          > scalar(npast:limit:full_context_ratio)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ humanizePercentage $value }} of requests to {{ $labels.model }} use over 90% of the context"
          runbook: docs/alerts.md#npastcontextnearlyfull
      # Callers often choose a low max_tokens, so length_cutoff is left out. One NaN is too many.
      - alert: NpastFindings
        expr: |
          sum by (instance, model, code) (rate(npast_findings_total{code!="length_cutoff"}[10m]))
          / on (instance, model) group_left () sum by (instance, model) (rate(npast_requests_total[10m]))
          > scalar(npast:limit:finding_ratio)
          or
          sum by (instance, model, code) (rate(npast_findings_total{code="non_finite_logits"}[10m]))
          / on (instance, model) group_left () sum by (instance, model) (rate(npast_requests_total[10m]))
          > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ humanizePercentage $value }} of requests to {{ $labels.model }} have {{ $labels.code }}"
          runbook: docs/alerts.md#npastfindings
      - alert: NpastPromptsReprocessed
        expr: |
          sum by (instance, model, reason) (rate(npast_reprocessed_seconds_total[15m]))
          > scalar(npast:limit:reprocessed_ratio)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} loses {{ humanizePercentage $value }} of its time to {{ $labels.reason }}"
          runbook: docs/alerts.md#npastpromptsreprocessed
      - alert: NpastGpuMemoryFull
        expr: |
          npast_gpu_memory_used_bytes / npast_gpu_memory_total_bytes > scalar(npast:limit:gpu_memory_ratio)
          and npast_gpu_memory_total_bytes - npast_gpu_memory_used_bytes < scalar(npast:limit:gpu_free_bytes)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "GPU {{ $labels.gpu }} has {{ humanizePercentage $value }} of its memory in use"
          runbook: docs/alerts.md#npastgpumemoryfull
      # A span that shed part of itself says so, and is no loss to act on.
      - alert: NpastTelemetryDropped
        expr: |
          sum by (instance, stage) (increase(npast_telemetry_dropped_total{stage!="span_budget"}[5m])) > 0
          or
          sum by (instance, stage) (label_replace(
            increase(otelcol_exporter_enqueue_failed_spans[5m]) > 0
            or increase(otelcol_exporter_send_failed_spans[5m]) > 0,
            "stage", "collector", "", ""
          ))
        labels: { severity: warning }
        annotations:
          summary: "Telemetry is being lost at the {{ $labels.stage }} stage"
          runbook: docs/alerts.md#npasttelemetrydropped
      - alert: NpastTargetDown
        expr: up{job=~"npast|stack"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          runbook: docs/alerts.md#npasttargetdown
