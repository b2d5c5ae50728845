apiVersion: 1
providers:
  - name: boltzflow
    options:
      path: /etc/grafana/provisioning/dashboards
