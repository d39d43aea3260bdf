global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [thresholds.yml, alerts.yml]

# All addresses are in targets/, which Prometheus reads again whenever it changes.
alerting:
  alertmanagers:
    - file_sd_configs:
        - files: [targets/alertmanager.yml]

scrape_configs:
  - job_name: npast
    file_sd_configs:
      - files: [targets/npast*.yml]
  - job_name: stack
    file_sd_configs:
      - files: [targets/stack.yml, targets/alertmanager.yml]
