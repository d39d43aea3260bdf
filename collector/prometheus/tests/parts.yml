# What a speed alert says about where the time went.
rule_files: [../thresholds.yml, ../alerts.yml]
evaluation_interval: 1m
group_eval_order: [npast-thresholds, npast]

tests:
  - name: the part that grew is named, though another is larger and the queue grew more
    interval: 1m
    input_series:
      - { series: 'npast_predicted_tokens_total{instance="npast:8000", model="m"}', values: 0+240x30 7440+240x20 }
      - { series: 'npast_token_interval_seconds_count{instance="npast:8000", model="m"}', values: 0+240x30 7440+240x20 }
      - { series: 'npast_token_interval_seconds_sum{instance="npast:8000", model="m"}', values: 0+36x30 1140+60x20 }
      - { series: 'npast_time_spent_seconds_total{instance="npast:8000", model="m", part="decode"}', values: 0+36x50 }
      - { series: 'npast_time_spent_seconds_total{instance="npast:8000", model="m", part="sampling"}', values: 0x30 24+24x20 }
      - { series: 'npast_time_spent_seconds_total{instance="npast:8000", model="m", part="queue"}', values: 0x30 600+600x20 }
      - { series: 'npast_time_spent_example{instance="npast:8000", model="m", part="decode"}', values: 286331153x50 }
      - { series: 'npast_time_spent_example{instance="npast:8000", model="m", part="sampling"}', values: 12648430x50 }
    alert_rule_test:
      - { eval_time: 29m, alertname: NpastPredictSlow, exp_alerts: [] }
      - eval_time: 40m
        alertname: NpastPredictSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: "npast:8000", model: m, phase: predict }
            exp_annotations:
              summary: m answers at 4.0 tokens per second
              description: "The part that grew is sampling, by 100ms a token. Example: http://localhost:8000/npast/g/00c0ffee"
              runbook: docs/alerts.md#npastpredictslow

  - name: a server that was always slow has its largest part named, and not one that grew a little
    interval: 1m
    input_series:
      - { series: 'npast_predicted_tokens_total{instance="a", model="m"}', values: 0+120x50 }
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0+120x50 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0+60x50 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="decode"}', values: 0+58x50 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="sampling"}', values: 0+1x30 32+2x20 }
      - { series: 'npast_time_spent_example{instance="a", model="m", part="decode"}', values: 4294967295x50 }
    alert_rule_test:
      - eval_time: 5m
        alertname: NpastPredictSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a", model: m, phase: predict }
            exp_annotations:
              summary: m answers at 2.0 tokens per second
              description: "The largest part is decode, at 483.3ms a token. Example: http://a/npast/g/ffffffff"
              runbook: docs/alerts.md#npastpredictslow
      - eval_time: 40m
        alertname: NpastPredictSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a", model: m, phase: predict }
            exp_annotations:
              summary: m answers at 2.0 tokens per second
              description: "The largest part is decode, at 483.3ms a token. Example: http://a/npast/g/ffffffff"
              runbook: docs/alerts.md#npastpredictslow

  - name: a new replica's parts are held to its model's past, and its own example is given
    interval: 1m
    input_series:
      - { series: 'npast_predicted_tokens_total{instance="old", model="m"}', values: 0+6000x30 }
      - { series: 'npast_token_interval_seconds_count{instance="old", model="m"}', values: 0+6000x30 }
      - { series: 'npast_token_interval_seconds_sum{instance="old", model="m"}', values: 0+60x30 }
      - { series: 'npast_time_spent_seconds_total{instance="old", model="m", part="decode"}', values: 0+60x30 }
      - { series: 'npast_time_spent_seconds_total{instance="old", model="m", part="others"}', values: 0x30 }
      - { series: 'npast_time_spent_example{instance="old", model="m", part="others"}', values: 286331153x50 }
      - { series: 'npast_predicted_tokens_total{instance="a", model="m"}', values: _x31 0+600x20 }
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: _x31 0+600x20 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: _x31 0+60x20 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="decode"}', values: _x31 0+6x20 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="others"}', values: _x31 0+54x20 }
      - { series: 'npast_time_spent_example{instance="a", model="m", part="others"}', values: 1653627836x50 }
    alert_rule_test:
      - eval_time: 38m
        alertname: NpastSpeedDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a", model: m, phase: predict }
            exp_annotations:
              summary: m has 10% of its usual predict speed
              description: "The part that grew is others, by 90ms a token. Example: http://a/npast/g/62905bbc"
              runbook: docs/alerts.md#npastspeeddropped

  - name: slow prompts are not put down to the answers' parts
    interval: 1m
    input_series:
      - { series: 'npast_prompt_tokens_total{instance="a", model="m"}', values: 0+5500x50 }
      - { series: 'npast_cached_tokens_total{instance="a", model="m"}', values: 0+5000x50 }
      - { series: 'npast_prompt_duration_seconds_count{instance="a", model="m"}', values: 0+2x50 }
      - { series: 'npast_prompt_duration_seconds_sum{instance="a", model="m"}', values: 0+10x30 350+50x20 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="prompt"}', values: 0+10x50 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="cache"}', values: 0x30 40+40x20 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="decode"}', values: 0x30 100+100x20 }
    alert_rule_test:
      - { eval_time: 29m, alertname: NpastPromptSlow, exp_alerts: [] }
      - eval_time: 40m
        alertname: NpastPromptSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a", model: m, phase: prompt }
            exp_annotations:
              summary: m reads prompts at 10.0 tokens per second
              description: "The part that grew is cache, by 80ms a token."
              runbook: docs/alerts.md#npastpromptslow

  - name: more traffic makes every part grow, and fires nothing
    interval: 1m
    input_series:
      - { series: 'npast_predicted_tokens_total{instance="a", model="m"}', values: 0+600x30 24000+6000x20 }
      - { series: 'npast_token_interval_seconds_count{instance="a", model="m"}', values: 0+600x30 24000+6000x20 }
      - { series: 'npast_token_interval_seconds_sum{instance="a", model="m"}', values: 0+6x30 240+60x20 }
      - { series: 'npast_time_spent_seconds_total{instance="a", model="m", part="decode"}', values: 0+6x30 240+60x20 }
    alert_rule_test:
      - { eval_time: 40m, alertname: NpastSpeedDropped, exp_alerts: [] }
      - { eval_time: 40m, alertname: NpastPredictSlow, exp_alerts: [] }
