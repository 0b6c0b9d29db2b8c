# Each alert has a row in docs/operations.md.
groups:
  - name: rankband
    rules:
      - alert: RankbandCallsFail
        expr: >
          sum(rate(rankband_call_errors_total{status=~"UNAVAILABLE|INTERNAL|DATA_LOSS|RESOURCE_EXHAUSTED"}[5m]))
          / sum(rate(rankband_call_seconds_count[5m])) > 0.01
        for: 2m
      - alert: RankbandReadsAreSlow
        expr: >
          histogram_quantile(0.99, sum by (le) (rate(rankband_call_seconds_bucket{call=~"GetRank|GetTop"}[5m])))
          > 0.05
        for: 10m
      - alert: RankbandRepliesAreStale
        expr: sum(rate(rankband_stale_replies_total[1m])) > 0
        for: 2m
      - alert: RankbandLedgerIsDown
        expr: min by (server) (rankband_ledger_up) == 0
        for: 30s
      - alert: RankbandNodeIsDown
        expr: max by (node) (rankband_node_up) == 0
        for: 5m
      - alert: RankbandNodeIsFilling
        expr: max by (node) (rankband_node_memory_bytes / (rankband_node_memory_limit_bytes > 0)) > 0.5
        for: 30m
      - alert: RankbandHasNoLeader
        expr: max(rankband_has_leader) == 0
        for: 1m
      # With no delay, since a jump that lasts two minutes may be followed.
      - alert: RankbandClockHasJumped
        expr: max(abs(rankband_clock_jump_seconds)) > 0
      - alert: RankbandWorkFails
        expr: max(rankband_work_failing) > 0
        for: 10m
      - alert: RankbandWebhookFails
        expr: max(rankband_undelivered{state!="waiting"}) > 0
        for: 30m
