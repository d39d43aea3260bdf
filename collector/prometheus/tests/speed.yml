rule_files: [../thresholds.yml, ../alerts.yml]
evaluation_interval: 1m
group_eval_order: [npast-thresholds, npast]

tests:
  - name: slow answers fire, and stop firing once the server is idle
    interval: 1m
    input_series:
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0+120x10 1200x10 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0+60x10 600x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: NpastPredictSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, phase: predict }
            exp_annotations:
              summary: m answers at 2.0 tokens per second
              description: This server does not say where its time went.
              runbook: docs/alerts.md#npastpredictslow
      - { eval_time: 15m, alertname: NpastPredictSlow, exp_alerts: [] }

  - name: a few fast answers are few tokens a minute, but not slow
    interval: 1m
    input_series:
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0+30x10 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0+0.5x10 }
    alert_rule_test:
      - { eval_time: 8m, alertname: NpastPredictSlow, exp_alerts: [] }

  - name: an idle server fires no speed alert, however fast it was
    interval: 1m
    input_series:
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0+6000x30 180000x30 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0+60x30 1800x30 }
      - { series: 'npast_prompt_tokens_total{instance="a", model="m"}', values: 0+5000x30 150000x30 }
      - { series: 'npast_cached_tokens_total{instance="a", model="m"}', values: 0x61 }
      - { series: 'npast_prompt_duration_seconds_count{instance="a", model="m"}', values: 0+5x30 150x30 }
      - { series: 'npast_prompt_duration_seconds_sum{instance="a", model="m"}', values: 0+5x30 150x30 }
    alert_rule_test:
      - { eval_time: 32m, alertname: NpastSpeedDropped, exp_alerts: [] }
      - { eval_time: 50m, alertname: NpastPredictSlow, exp_alerts: [] }
      - { eval_time: 50m, alertname: NpastPromptSlow, exp_alerts: [] }
      - { eval_time: 50m, alertname: NpastSpeedDropped, exp_alerts: [] }

  - name: slow prompts fire, and cached tokens do not hide them
    interval: 1m
    input_series:
      - { series: 'npast_prompt_tokens_total{instance="a", model="m"}', values: 0+5500x10 }
      - { series: 'npast_cached_tokens_total{instance="a", model="m"}', values: 0+5000x10 }
      - { series: 'npast_prompt_duration_seconds_count{instance="a", model="m"}', values: 0+2x10 }
      - { series: 'npast_prompt_duration_seconds_sum{instance="a", model="m"}', values: 0+50x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: NpastPromptSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, phase: prompt }
            exp_annotations:
              summary: m reads prompts at 10.0 tokens per second
              description: This server does not say where its time went.
              runbook: docs/alerts.md#npastpromptslow

  - name: prompts of a few new tokens say nothing of speed
    interval: 1m
    input_series:
      - { series: 'npast_prompt_tokens_total{instance="a", model="m"}', values: 0+5010x10 }
      - { series: 'npast_cached_tokens_total{instance="a", model="m"}', values: 0+5000x10 }
      - { series: 'npast_prompt_duration_seconds_count{instance="a", model="m"}', values: 0+10x10 }
      - { series: 'npast_prompt_duration_seconds_sum{instance="a", model="m"}', values: 0+2x10 }
    alert_rule_test:
      - { eval_time: 5m, alertname: NpastPromptSlow, exp_alerts: [] }

  - name: a restart on the CPU is a drop, though it is above the floor
    interval: 1m
    input_series:
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0+6000x30 600+600x20 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0+60x30 60+60x20 }
    alert_rule_test:
      - { eval_time: 29m, alertname: NpastSpeedDropped, exp_alerts: [] }
      - eval_time: 40m
        alertname: NpastSpeedDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, phase: predict }
            exp_annotations:
              summary: m has 10% of its usual predict speed
              description: This server does not say where its time went.
              runbook: docs/alerts.md#npastspeeddropped
      - { eval_time: 40m, alertname: NpastPredictSlow, exp_alerts: [] }

  - name: a new replica is held to its model's past
    interval: 1m
    input_series:
      - { series: 'npast_token_interval_seconds_count{instance="old", model="m"}', values: 0+6000x30 }
      - { series: 'npast_token_interval_seconds_sum{instance="old", model="m"}', values: 0+60x30 }
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: _x31 0+600x20 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: _x31 0+60x20 }
    alert_rule_test:
      - eval_time: 38m
        alertname: NpastSpeedDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, phase: predict }
            exp_annotations:
              summary: m has 10% of its usual predict speed
              description: This server does not say where its time went.
              runbook: docs/alerts.md#npastspeeddropped

  - name: a replica that was always slower has not dropped
    interval: 1m
    input_series:
      - { series: 'npast_token_interval_seconds_count{instance="gpu", model="m"}', values: 0+6000x50 }
      - { series: 'npast_token_interval_seconds_sum{instance="gpu", model="m"}', values: 0+60x50 }
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0+600x50 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0+60x50 }
    alert_rule_test:
      - { eval_time: 40m, alertname: NpastSpeedDropped, exp_alerts: [] }

  - name: slow answers fire without measured gaps too, and quick ones do not
    interval: 1m
    input_series:
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0x10 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0x10 }
      - { series: 'gen_ai_server_time_per_output_token_seconds_count{instance="a", gen_ai_request_model="m"}', values: 0+10x10 }
      - { series: 'gen_ai_server_time_per_output_token_seconds_sum{instance="a", gen_ai_request_model="m"}', values: 0+1x4 9+5x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: NpastPredictSlow, exp_alerts: [] }
      - eval_time: 9m
        alertname: NpastPredictSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, phase: predict }
            exp_annotations:
              summary: m answers at 2.0 tokens per second
              description: This server does not say where its time went.
              runbook: docs/alerts.md#npastpredictslow

  - name: time lost to cache misses fires for its reason alone, and not for a little
    interval: 1m
    input_series:
      - { series: 'npast_reprocessed_seconds_total{instance="a", model="m", reason="evicted"}', values: 0+30x20 600x20 }
      - { series: 'npast_reprocessed_seconds_total{instance="a", model="m", reason="cache_off"}', values: 0+3x40 }
    alert_rule_test:
      - eval_time: 20m
        alertname: NpastPromptsReprocessed
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, reason: evicted }
            exp_annotations:
              summary: m loses 50% of its time to evicted
              runbook: docs/alerts.md#npastpromptsreprocessed
      - { eval_time: 40m, alertname: NpastPromptsReprocessed, exp_alerts: [] }
