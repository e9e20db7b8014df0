# Alert rules for the service's /metrics. Scrape it under the job name `clickgate`, with the service's token
# if it has one, and add this file to `rule_files`. docs/guides/runbook.md says what to do about each.
groups:
  - name: clickgate
    rules:
      - alert: ClickgateDown
        expr: up{job="clickgate"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: ClickgateNoChampion
        expr: up{job="clickgate"} == 1 unless on (instance) clickgate_version{role="champion"} == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} serves no champion."

      - alert: ClickgateErrors
        expr: >
          sum by (job) (rate(clickgate_request_seconds_count{status=~"5.."}[5m]))
          / sum by (job) (rate(clickgate_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."

      - alert: ClickgateSlow
        expr: >
          histogram_quantile(0.99,
            sum by (job, route, le) (rate(clickgate_request_seconds_bucket{route=~"/predict|/rank"}[5m]))) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The slowest 1% of {{ $labels.route }} requests take {{ $value | humanizeDuration }}."

      - alert: ClickgateNoTraffic
        # The second half is for a service that has no such series: it has not scored since it started.
        expr: >
          sum by (job) (rate(clickgate_rows_total[15m])) == 0
          or (max by (job) (up{job="clickgate"}) == 1 unless sum by (job) (rate(clickgate_rows_total[15m])))
        for: 15m
        labels: {severity: page}
        annotations:
          summary: No rows have been scored for a quarter of an hour or more.

      - alert: ClickgateClicksStopped
        # Only for a service that has been sent clicks in the last week: not every team sends them.
        expr: >
          sum by (job) (rate(clickgate_rows_total[15m])) > 1
          and sum by (job) (max_over_time(clickgate_feedback_total{event="clicked"}[7d])) > 0
          unless sum by (job) (rate(clickgate_feedback_total{event="clicked"}[15m])) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Rows are scored, but clicks no longer come back.

      - alert: ClickgateFeatureStoreDown
        expr: >
          sum by (job) (rate(clickgate_degraded_requests_total[5m]))
          / sum by (job) (rate(clickgate_request_seconds_count{route=~"/predict|/rank"}[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are scored without the feature store."

      - alert: ClickgateVersionRefused
        expr: >
          increase(clickgate_refused_versions_total[15m]) > 0
          or (clickgate_refused_versions_total > 0 unless clickgate_refused_versions_total offset 15m)
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} could not load {{ $labels.version }}."

      - alert: ClickgatePredictionsNotLogged
        expr: increase(clickgate_dropped_log_rows_total[15m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} served rows that it could not log."

      # Some ids are always unknown, so this is the rise over the same hour a day earlier.
      - record: field:clickgate_unknown_values:ratio_rate15m
        expr: >
          sum by (job, field) (rate(clickgate_unknown_values_total[15m]))
          / on (job) group_left sum by (job) (rate(clickgate_rows_total[15m]))
      - alert: ClickgateUnknownValues
        expr: >
          field:clickgate_unknown_values:ratio_rate15m
          - field:clickgate_unknown_values:ratio_rate15m offset 1d > 0.3
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Unknown values of {{ $labels.field }} are up by {{ $value | humanizePercentage }} of rows."
