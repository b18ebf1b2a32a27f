# Alert rules for the metrics of `weft status --prometheus`. List this file under rule_files in
# prometheus.yml. The times suit metrics that are renewed and scraped at least once a minute.
groups:
  - name: weft
    rules:
      - alert: WeftRankFailed
        expr: weft_up == 0 or weft_failed_ranks > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Rank {{ $labels.rank }} of job {{ $labels.job_id }} on {{ $labels.host }} has failed or lost a peer.
          description: Run `weft status PID --job` there, or `weft report` on the job's records.

      - alert: WeftRankStalled
        expr: weft_stalled == 1 unless on (communicator, rank) sum by (communicator, rank) (increase(weft_calls_total[5m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Rank {{ $labels.rank }} of job {{ $labels.job_id }} on {{ $labels.host }} hangs in a call.
          description: Run `weft status PID --job` there to see whom it waits for.

      # A rank that only passes a wait on has waited as long itself, so its own waits are taken off.
      - alert: WeftStraggler
        expr: |
          label_replace(max by (job_id, communicator, peer) (rate(weft_wait_seconds_total[10m])), "rank", "$1", "peer", "(.*)")
            - on (communicator, rank) group_right ()
          (sum by (host, job_id, communicator, rank) (rate(weft_wait_seconds_total[10m]))
            or 0 * max by (host, job_id, communicator, rank) (weft_up))
            > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} of job {{ $labels.job_id }} on {{ $labels.host }} makes the others wait.
          description: They lose {{ $value | humanizePercentage }} of their time to it. Check that host's load, clocks and input.

      - alert: WeftLinkDown
        expr: count by (host, job_id, device) (weft_link_up == 0)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Links from {{ $labels.device }} on {{ $labels.host }} are out of use.
          description: Run `weft doctor` and `weft perf links` to find the end that is at fault.

      - alert: WeftLinkFlapping
        expr: max by (host, job_id, device) (increase(weft_link_failovers_total[30m])) >= 3
        labels:
          severity: warning
        annotations:
          summary: Links from {{ $labels.device }} on {{ $labels.host }} keep failing over.
          description: Check its cable, and the counters of its switch port.
