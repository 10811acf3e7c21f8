# The chart puts each release's own namespace and job in place of the job's name.
groups:
  - name: truestream
    rules:
      - alert: TruestreamDown
        expr: absent(up{job="truestream"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gateway can be scraped.

      - alert: TruestreamBackendDown
        expr: max by (backend) (truestream_backend_up{job="truestream"}) == 0
        for: 10m # a large model may take some minutes to load
        labels: {severity: critical}
        annotations:
          summary: The backend {{ $labels.backend }} cannot answer.

      # Each pod's own engine has the same label, so a well one would hide a dead one from the rule above.
      - alert: TruestreamEngineDown
        expr: max by (instance, pod) (truestream_backend_up{job="truestream", backend="engine"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The engine of the gateway at {{ $labels.instance }} cannot answer.

      - alert: TruestreamSettingsRefused
        expr: max(truestream_settings_refused{job="truestream"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Changed settings were refused, and would keep a gateway from starting. Its log says why.

      - alert: TruestreamEngineRestarting
        expr: sum(increase(truestream_backend_restarts_total{job="truestream"}[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: The engine keeps dying. The gateway's log has its last lines.

      - alert: TruestreamRequestsFailing
        expr: |
          sum(rate(truestream_requests_total{job="truestream", outcome=~"backend_error|internal_error"}[10m]))
            / sum(rate(truestream_requests_total{job="truestream"}[10m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the requests fail in a backend or in the gateway.

      - alert: TruestreamAnswersRejected
        expr: |
          sum(rate(truestream_requests_total{job="truestream", outcome="invalid_output"}[30m]))
            / sum(rate(truestream_requests_total{job="truestream"}[30m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the requests end in an answer that breaks its schema or its tool choice.

      - alert: TruestreamQueueFull
        expr: sum(rate(truestream_requests_total{job="truestream", outcome="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests are being refused with 429.

      - alert: TruestreamSlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (le, gen_ai_request_model) (
            rate(gen_ai_server_time_to_first_token_seconds_bucket{job="truestream"}[15m]))) > 80
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One in twenty requests to {{ $labels.gen_ai_request_model }} waits over 80 s for its first token.
