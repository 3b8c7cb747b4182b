# Prometheus alert rules for Tidegate. The thresholds are starting points.
groups:
  - name: tidegate
    rules:
      - alert: TidegateStoreDown
        expr: tidegate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store {{ $labels.store }}, so on_store_failure decides."
      - alert: TidegateDatabaseDown
        expr: tidegate_ledger_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot record usage or refresh keys."
      - alert: TidegateUnavailable
        expr: rate(tidegate_requests_total{outcome="unavailable"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers 503 because it cannot decide."
      - alert: TidegatePoolDown
        expr: max by (instance, pool) (tidegate_upstream_server_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no server left in {{ $labels.pool }}."
      - alert: TidegateBreakerOpen
        expr: max_over_time(tidegate_upstream_breaker_state{state="closed"}[5m]) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of {{ $labels.server }} has not closed for five minutes."
      - alert: TidegateShedding
        expr: sum by (pool) (rate(tidegate_upstream_shed_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.pool }} get 503 instead of being sent."
      - alert: TidegateUpstreamFailing
        expr: >-
          sum by (pool) (rate(tidegate_upstream_responses_total{class="5xx"}[5m]))
          / sum by (pool) (rate(tidegate_upstream_responses_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the responses of {{ $labels.pool }} are 5xx."
      - alert: TidegateManyRefusals
        expr: >-
          sum by (limit) (rate(tidegate_limit_requests_total{outcome="refused"}[5m]))
          / sum by (limit) (rate(tidegate_limit_requests_total[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} refuses over a quarter of its requests."
      - alert: TidegateRatesLowered
        expr: tidegate_signal_pressure > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.signal }} holds adaptive limits near their floor."
      - alert: TidegateCountersEvicted
        expr: increase(tidegate_memory_exhausted_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lets clients in early. Raise store.max_counters."
      - alert: TidegateReloadFailed
        expr: increase(tidegate_reloads_total{result="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected a changed policy and kept the old one."
      - alert: TidegateUntrustedProxy
        expr: rate(tidegate_untrusted_forwarding_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} counts a proxy's clients as one. See identity.trusted_proxies."
      - alert: TidegateLogDropping
        expr: increase(tidegate_access_log_lines_total{outcome="dropped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops lines of its access log."
