apiVersion: 1
providers:
  - name: truestream
    options:
      path: /etc/grafana/dashboards
