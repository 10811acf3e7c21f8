# The gateway with a model on the CPU, Prometheus and Grafana. Every port is published on loopback only.
name: truestream

services:
  truestream:
    build:
      context: ../..
      target: cpu
    environment:
      # Set one of the first two. With neither, a small model is downloaded.
      TRUESTREAM_MODEL: ${TRUESTREAM_MODEL:-}
      TRUESTREAM_BACKEND: ${TRUESTREAM_BACKEND:-}
      # It is passed on only if it is set.
      TRUESTREAM_API_KEYS:
      # Without keys, no public name is answered, since a web page could point its own at this port.
      TRUESTREAM_ALLOWED_HOSTS: ${TRUESTREAM_ALLOWED_HOSTS:-localhost}
      TRUESTREAM_PUBLIC_METRICS: "true"
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/models"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    init: true
    stop_grace_period: 310s # a little more than drain_timeout
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/truestream.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/truestream.yaml:ro
      - ../helm/files/dashboard.json:/etc/grafana/dashboards/truestream.json:ro
    restart: unless-stopped

volumes:
  models:
  prometheus:
