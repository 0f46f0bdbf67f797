# Prometheus alert rules, for replicas that are scraped as the job "icesync".
# Gauges come from the leader alone, so each rule drops the replica's labels: a new leader must not restart `for`.
groups:
  - name: icesync
    rules:
      - alert: IcesyncNoLeader
        expr: absent(icesync_leader{job="icesync"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No icesync replica is leader, so tables are not followed and freshness is not measured.
          runbook_url: docs/runbook.md#icesyncnoleader

      - alert: IcesyncReplicaDown
        expr: up{job="icesync"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The icesync replica {{ $labels.instance }} does not answer.
          runbook_url: docs/runbook.md#icesyncreplicadown

      - alert: IcesyncCollectionStale
        expr: |
          max by (namespace, collection) (icesync_oldest_unsynced_commit_age_seconds{job="icesync"}) > 900
          unless on (namespace, collection) icesync_suspended{job="icesync"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A commit has waited {{ $value | humanizeDuration }} to reach {{ $labels.collection }}.
          runbook_url: docs/runbook.md#icesynccollectionstale

      - alert: IcesyncCollectionStalled
        expr: |
          max by (namespace, collection) (icesync_stalled{job="icesync"}) == 1
          unless on (namespace, collection) icesync_suspended{job="icesync"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The collection {{ $labels.collection }} will not sync until a person acts.
          runbook_url: docs/runbook.md#icesynccollectionstalled

      # A counter that was first scraped above zero has no increase, so the second half looks for new series.
      - alert: IcesyncJobsFailed
        expr: |
          sum by (namespace) (
            increase(icesync_jobs_total{job="icesync",result="failed"}[15m]) > 0
            or (
              icesync_jobs_total{job="icesync",result="failed"} > 0
              unless last_over_time(icesync_jobs_total{job="icesync",result="failed"}[1d] offset 15m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: An icesync job failed in the last 15 minutes.
          runbook_url: docs/runbook.md#icesyncjobsfailed

      - alert: IcesyncServiceUnavailable
        expr: sum by (namespace, reason) (rate(icesync_faults_total{job="icesync",reason=~".*Unavailable"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: icesync has been retrying for 15 minutes because of {{ $labels.reason }}.
          runbook_url: docs/runbook.md#icesyncserviceunavailable

      - alert: IcesyncRowsSetAside
        expr: max by (namespace, collection) (icesync_rows_set_aside{job="icesync"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The collection {{ $labels.collection }} lacks {{ $value }} rows that cannot be synced.
          runbook_url: docs/runbook.md#icesyncrowssetaside

      - alert: IcesyncDriftFound
        expr: max by (namespace, collection) (icesync_drift_rows{job="icesync"}) > 0
        labels: {severity: warning}
        annotations:
          summary: The last full comparison of {{ $labels.collection }} found {{ $value }} wrong rows, and mended them.
          runbook_url: docs/runbook.md#icesyncdriftfound

      - alert: IcesyncVerifyOverdue
        expr: |
          time() - max by (namespace, collection) (icesync_last_verified_timestamp_seconds{job="icesync"} > 0) > 3 * 86400
          unless on (namespace, collection) icesync_suspended{job="icesync"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The collection {{ $labels.collection }} was last compared with its table {{ $value | humanizeDuration }} ago.
          runbook_url: docs/runbook.md#icesyncverifyoverdue

      - alert: IcesyncLongSuspension
        expr: max by (namespace, collection) (icesync_suspended{job="icesync"}) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The collection {{ $labels.collection }} has been suspended for a day, and takes no deletes.
          runbook_url: docs/runbook.md#icesynclongsuspension
