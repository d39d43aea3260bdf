# Every alert's threshold. After a change: docker compose kill -s HUP prometheus
groups:
  - name: npast-thresholds
    rules:
      # Tokens per second of one answer, and of prompt processing. These floors suit a CPU.
      - { record: "npast:limit:predict_tokens_per_second", expr: "5" }
      - { record: "npast:limit:prompt_tokens_per_second", expr: "20" }
      # A speed below this share of its usual value has dropped.
      - { record: "npast:limit:speed_ratio", expr: "0.4" }
      # Seconds without progress: within an answer, and before its first token.
      - { record: "npast:limit:predict_stall_seconds", expr: "30" }
      - { record: "npast:limit:prompt_stall_seconds", expr: "600" }
      # Seconds to the first token, at the 95th percentile.
      - { record: "npast:limit:first_token_seconds", expr: "10" }
      - { record: "npast:limit:waiting_requests", expr: "4" }
      # Shares of requests: that fail, that fill over 90% of the context, that have one finding.
      - { record: "npast:limit:error_ratio", expr: "0.05" }
      - { record: "npast:limit:full_context_ratio", expr: "0.2" }
      - { record: "npast:limit:finding_ratio", expr: "0.2" }
      # Seconds in each second that go on prompt tokens which had been processed before.
      - { record: "npast:limit:reprocessed_ratio", expr: "0.1" }
      # How long NpastEngineFailed goes on firing after a failure. At most an hour.
      - { record: "npast:limit:failure_seconds", expr: "900" }
      # A GPU is full past both of these. llama-server fills it on purpose, up to the last GiB.
      - { record: "npast:limit:gpu_memory_ratio", expr: "0.95" }
      - { record: "npast:limit:gpu_free_bytes", expr: "256 * 2^20" }
