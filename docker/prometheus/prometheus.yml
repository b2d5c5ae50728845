global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: boltzflow
    static_configs:
      - targets: ["job:9464"]
