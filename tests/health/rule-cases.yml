rule_files: [../../monitoring/prometheus-rules.yml]
evaluation_interval: 1m
tests:
  - name: a healthy service
    interval: 1m
    input_series:
      - {series: 'up{job="clickgate",instance="a"}', values: 1x90}
      - {series: 'clickgate_version{job="clickgate",instance="a",version="v1",role="champion"}', values: 1x90}
      - {series: 'clickgate_rows_total{job="clickgate",instance="a"}', values: 0+600x90}
      - {series: 'clickgate_feedback_total{job="clickgate",instance="a",event="clicked"}', values: 0+60x90}
      - {series: 'clickgate_request_seconds_count{job="clickgate",route="/predict",status="200"}', values: 0+60x90}
      - {series: 'clickgate_degraded_requests_total{job="clickgate"}', values: 0x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}

  - name: a service with several faults
    interval: 1m
    input_series:
      - {series: 'up{job="clickgate",instance="a"}', values: 1x90}
      - {series: 'up{job="clickgate",instance="b"}', values: 0x90}
      - {series: 'clickgate_rows_total{job="clickgate",instance="a"}', values: 0+600x90}
      - {series: 'clickgate_feedback_total{job="clickgate",instance="a",event="clicked"}', values: 0+60x20 1200x70}
      - {series: 'clickgate_request_seconds_count{job="clickgate",route="/predict",status="200"}', values: 0+60x90}
      - {series: 'clickgate_request_seconds_count{job="clickgate",route="/predict",status="503"}', values: 0+6x90}
      - {series: 'clickgate_request_seconds_bucket{job="clickgate",route="/predict",le="0.1"}', values: 0+30x90}
      - {series: 'clickgate_request_seconds_bucket{job="clickgate",route="/predict",le="1.0"}', values: 0+66x90}
      - {series: 'clickgate_request_seconds_bucket{job="clickgate",route="/predict",le="+Inf"}', values: 0+66x90}
      - {series: 'clickgate_degraded_requests_total{job="clickgate"}', values: 0+30x90}
      - {series: 'clickgate_refused_versions_total{job="clickgate",version="v2"}', values: _x75 1x15}
      - {series: 'clickgate_dropped_log_rows_total{job="clickgate"}', values: 0+1x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="ClickgateDown"}', value: 1}
          - {labels: '{alertname="ClickgateNoChampion"}', value: 1}
          - {labels: '{alertname="ClickgateErrors"}', value: 1}
          - {labels: '{alertname="ClickgateSlow"}', value: 1}
          - {labels: '{alertname="ClickgateClicksStopped"}', value: 1}
          - {labels: '{alertname="ClickgateFeatureStoreDown"}', value: 1}
          - {labels: '{alertname="ClickgateVersionRefused"}', value: 1}
          - {labels: '{alertname="ClickgatePredictionsNotLogged"}', value: 1}

  - name: re-keyed ids on one service, and no traffic on another
    interval: 1m
    input_series:
      - {series: 'clickgate_rows_total{job="clickgate"}', values: 0+600x1560}
      - {series: 'clickgate_unknown_values_total{job="clickgate",field="ad"}', values: 0+60x1500 90600+600x59}
      - {series: 'clickgate_rows_total{job="idle"}', values: 5x1560}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1550m
        exp_samples:
          - {labels: '{alertname="ClickgateUnknownValues"}', value: 1}
          - {labels: '{alertname="ClickgateNoTraffic"}', value: 1}

  - name: no traffic after a restart, whether the counter comes back at zero or not at all
    interval: 1m
    input_series:
      - {series: 'up{job="clickgate",instance="a"}', values: 1x90}
      - {series: 'clickgate_rows_total{job="clickgate",instance="a"}', values: 0+600x20 stale}
      - {series: 'clickgate_rows_total{job="at-zero",instance="b"}', values: 0+600x20 0x70}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="ClickgateNoTraffic",alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{job="clickgate"}', value: 1}
          - {labels: '{job="at-zero"}', value: 1}

  - name: no clicks after a restart, and a service that was never sent any
    interval: 1m
    input_series:
      - {series: 'clickgate_rows_total{job="absent"}', values: 0+600x20 0+600x70}
      - {series: 'clickgate_feedback_total{job="absent",event="clicked"}', values: 0+60x20 stale}
      - {series: 'clickgate_rows_total{job="at-zero"}', values: 0+600x20 0+600x70}
      - {series: 'clickgate_feedback_total{job="at-zero",event="clicked"}', values: 0+60x20 0x70}
      - {series: 'clickgate_rows_total{job="never"}', values: 0+600x90}
      - {series: 'clickgate_feedback_total{job="never",event="clicked"}', values: 0x90}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="ClickgateClicksStopped",alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{job="absent"}', value: 1}
          - {labels: '{job="at-zero"}', value: 1}
