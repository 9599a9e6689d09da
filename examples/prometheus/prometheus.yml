# For a host with Runtime(metrics_port=9464) or `callboard run --metrics-port 9464`:
#   prometheus --config.file=examples/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: callboard
    static_configs:
      - targets: ["127.0.0.1:9464"]
