# Unit tests of the alert rules, for promtool. Each alert is seen to be silent, and then to fire.
rule_files: [../deploy/helm/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="truestream", instance="a"}', values: "1x10 0x50"}
      - {series: 'up{job="truestream", instance="b"}', values: "1x30 0x30"}
      - {series: 'truestream_backend_up{job="truestream", backend="one"}', values: "0x5 1x14 0x40"}
      - {series: 'truestream_backend_up{job="truestream", backend="two"}', values: "1x60"}
      - {series: 'truestream_backend_restarts_total{job="truestream"}', values: "0x5 1x34 2+1x20"}
    alert_rule_test:
      - {eval_time: 25m, alertname: TruestreamDown}
      - eval_time: 40m
        alertname: TruestreamDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No gateway can be scraped.}
      - {eval_time: 5m, alertname: TruestreamBackendDown}
      - eval_time: 35m
        alertname: TruestreamBackendDown
        exp_alerts:
          - exp_labels: {severity: critical, backend: one}
            exp_annotations: {summary: The backend one cannot answer.}
      - {eval_time: 30m, alertname: TruestreamEngineRestarting}
      - eval_time: 45m
        alertname: TruestreamEngineRestarting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The engine keeps dying. The gateway's log has its last lines.}

  - interval: 1m
    input_series:
      - {series: 'truestream_requests_total{job="truestream", outcome="ok"}', values: "0+100x120"}
      - {series: 'truestream_requests_total{job="truestream", outcome="bad_request"}', values: "0+50x120"}
      - {series: 'truestream_requests_total{job="truestream", outcome="backend_error"}', values: "0+2x59 120+20x60"}
      - {series: 'truestream_requests_total{job="truestream", outcome="invalid_output"}', values: "0+5x59 300+50x60"}
      - {series: 'truestream_requests_total{job="truestream", outcome="overloaded"}', values: "0x52 3x6 3+1x60"}
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{job="truestream", gen_ai_request_model="m", le="80"}'
        values: "0+99x59 5940+50x60"
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{job="truestream", gen_ai_request_model="m", le="160"}'
        values: "0+100x120"
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{job="truestream", gen_ai_request_model="m", le="+Inf"}'
        values: "0+100x120"
    alert_rule_test:
      - {eval_time: 55m, alertname: TruestreamRequestsFailing}
      - {eval_time: 55m, alertname: TruestreamAnswersRejected}
      - {eval_time: 55m, alertname: TruestreamQueueFull}
      - {eval_time: 55m, alertname: TruestreamSlowFirstToken}
      - eval_time: 110m
        alertname: TruestreamRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over 5% of the requests fail in a backend or in the gateway.}
      - eval_time: 110m
        alertname: TruestreamAnswersRejected
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 10% of the requests end in an answer that breaks its schema or its tool choice.
      - eval_time: 110m
        alertname: TruestreamQueueFull
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Requests are being refused with 429.}
      - eval_time: 110m
        alertname: TruestreamSlowFirstToken
        exp_alerts:
          - exp_labels: {severity: warning, gen_ai_request_model: m}
            exp_annotations: {summary: One in twenty requests to m waits over 80 s for its first token.}

  - interval: 1m
    input_series:
      - {series: 'truestream_backend_up{job="truestream", instance="a", backend="engine"}', values: "0x5 1x14 0x40"}
      - {series: 'truestream_backend_up{job="truestream", instance="b", backend="engine"}', values: "1x60"}
      - {series: 'truestream_settings_refused{job="truestream", instance="a"}', values: "0x2 1x2 0x15 1x40"}
      - {series: 'truestream_settings_refused{job="truestream", instance="b"}', values: "0x60"}
    alert_rule_test:
      - {eval_time: 5m, alertname: TruestreamEngineDown}
      - {eval_time: 5m, alertname: TruestreamSettingsRefused}
      - {eval_time: 35m, alertname: TruestreamBackendDown}
      - eval_time: 35m
        alertname: TruestreamEngineDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The engine of the gateway at a cannot answer.}
      - eval_time: 35m
        alertname: TruestreamSettingsRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Changed settings were refused, and would keep a gateway from starting. Its log says why.
