# Alerts show in Alertmanager and on the Serving dashboard. To be told of them, give the receiver
# a slack_configs, email_configs or webhook_configs section.
route:
  receiver: operators
  group_by: [alertname, model]
  group_wait: 15s
  repeat_interval: 4h

receivers:
  - name: operators

inhibit_rules:
  # What follows from a server that is down or stalled needs no message of its own.
  - source_matchers: ['alertname=~"NpastTargetDown|NpastGenerationStalled"']
    target_matchers: ['severity="warning"']
    equal: [instance]
