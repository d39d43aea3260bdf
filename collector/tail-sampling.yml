# Added to otelcol.yml, this keeps only the traces worth reading. Metrics still count them all.
processors:
  tail_sampling:
    # A request's span is sent when it ends, ahead of its children, and alone settles the matter.
    decision_wait: 2s
    num_traces: 2000
    # Its children, and the caller's own spans, may come later and follow the same decision.
    decision_cache:
      sampled_cache_size: 100000
    policies:
      - name: errors
        type: status_code
        status_code: { status_codes: [ERROR] }
      - name: slow
        type: latency
        latency:
          threshold_ms: ${env:SLOW_MS:-30000}
      - name: findings
        type: numeric_attribute
        numeric_attribute: { key: npast.findings, min_value: 1, max_value: 1000 }
      - name: a-few-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:KEEP_PERCENT:-5}

service:
  pipelines:
    traces:
      processors: [memory_limiter, tail_sampling]
