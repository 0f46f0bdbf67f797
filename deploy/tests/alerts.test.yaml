rule_files: [../helm/icesync/files/alerts.yaml]
evaluation_interval: 1m

# Each series has one value a minute.
tests:
  - name: a handover is quiet, but a lasting lack of a leader is not
    interval: 1m
    input_series:
      - {series: 'icesync_leader{job="icesync",instance="a"}', values: 1x4 0x20}
      - {series: 'icesync_leader{job="icesync",instance="b"}', values: 0x5 1x4 0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: IcesyncNoLeader}
      - {eval_time: 10m, alertname: IcesyncNoLeader}
      - eval_time: 14m
        alertname: IcesyncNoLeader
        exp_alerts: &no_leader
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No icesync replica is leader, so tables are not followed and freshness is not measured.
              runbook_url: docs/runbook.md#icesyncnoleader

  - name: no replica at all counts as no leader
    interval: 1m
    input_series:
      - {series: 'icesync_leader{job="another"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: IcesyncNoLeader, exp_alerts: *no_leader}

  - name: a restart is quiet, but a replica that stays down is not
    interval: 1m
    input_series:
      - {series: 'up{job="icesync",instance="a"}', values: 1 0x3 1x20}
      - {series: 'up{job="icesync",instance="b"}', values: 1 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: IcesyncReplicaDown}
      - eval_time: 12m
        alertname: IcesyncReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: icesync, instance: b}
            exp_annotations:
              summary: The icesync replica b does not answer.
              runbook_url: docs/runbook.md#icesyncreplicadown

  - name: a stale collection alerts through a change of leader, unless it is suspended
    interval: 1m
    input_series:
      - {series: 'icesync_oldest_unsynced_commit_age_seconds{job="icesync",instance="a",collection="late"}', values: 0+60x18 stale}
      - {series: 'icesync_oldest_unsynced_commit_age_seconds{job="icesync",instance="b",collection="late"}', values: _x19 1140+60x10}
      - {series: 'icesync_oldest_unsynced_commit_age_seconds{job="icesync",collection="fresh"}', values: 5x30}
      - {series: 'icesync_oldest_unsynced_commit_age_seconds{job="icesync",collection="held"}', values: 0+60x30}
      - {series: 'icesync_suspended{job="icesync",collection="held"}', values: 1x30}
      - {series: 'icesync_suspended{job="icesync",collection="late"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: IcesyncCollectionStale}
      - eval_time: 21m
        alertname: IcesyncCollectionStale
        exp_alerts:
          - exp_labels: {severity: warning, collection: late}
            exp_annotations:
              summary: A commit has waited 21m 0s to reach late.
              runbook_url: docs/runbook.md#icesynccollectionstale

  - name: a stall alerts unless it is mended or suspended at once
    interval: 1m
    input_series:
      - {series: 'icesync_stalled{job="icesync",collection="stuck"}', values: 1x10}
      - {series: 'icesync_stalled{job="icesync",collection="mended"}', values: 1x2 0x10}
      - {series: 'icesync_stalled{job="icesync",collection="held"}', values: 1x10}
      - {series: 'icesync_suspended{job="icesync",collection="held"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: IcesyncCollectionStalled}
      - eval_time: 6m
        alertname: IcesyncCollectionStalled
        exp_alerts:
          - exp_labels: {severity: critical, collection: stuck}
            exp_annotations:
              summary: The collection stuck will not sync until a person acts.
              runbook_url: docs/runbook.md#icesynccollectionstalled

  - name: a failed job alerts for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'icesync_jobs_total{job="icesync",result="completed"}', values: 0+5x60}
      - {series: 'icesync_jobs_total{job="icesync",result="failed"}', values: 0x20 1x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: IcesyncJobsFailed}
      - eval_time: 22m
        alertname: IcesyncJobsFailed
        exp_alerts: &failed
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An icesync job failed in the last 15 minutes.
              runbook_url: docs/runbook.md#icesyncjobsfailed
      - {eval_time: 40m, alertname: IcesyncJobsFailed}

  - name: a job that failed before its counter's first scrape alerts too
    interval: 1m
    input_series:
      - {series: 'icesync_jobs_total{job="icesync",result="failed"}', values: _x20 1x40}
    alert_rule_test:
      - {eval_time: 22m, alertname: IcesyncJobsFailed, exp_alerts: *failed}
      - {eval_time: 40m, alertname: IcesyncJobsFailed}

  - name: a long outage alerts, but a short one and throttling do not
    interval: 1m
    input_series:
      - {series: 'icesync_faults_total{job="icesync",reason="ChromaUnavailable"}', values: 0+2x30}
      - {series: 'icesync_faults_total{job="icesync",reason="CatalogUnavailable"}', values: 0+2x3 6x30}
      - {series: 'icesync_faults_total{job="icesync",reason="Throttled"}', values: 0+9x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: IcesyncServiceUnavailable}
      - eval_time: 20m
        alertname: IcesyncServiceUnavailable
        exp_alerts:
          - exp_labels: {severity: warning, reason: ChromaUnavailable}
            exp_annotations:
              summary: icesync has been retrying for 15 minutes because of ChromaUnavailable.
              runbook_url: docs/runbook.md#icesyncserviceunavailable

  - name: rows alert when they stay set aside
    interval: 1m
    input_series:
      - {series: 'icesync_rows_set_aside{job="icesync",collection="lacking"}', values: 3x40}
      - {series: 'icesync_rows_set_aside{job="icesync",collection="mended"}', values: 3x10 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: IcesyncRowsSetAside}
      - eval_time: 31m
        alertname: IcesyncRowsSetAside
        exp_alerts:
          - exp_labels: {severity: warning, collection: lacking}
            exp_annotations:
              summary: The collection lacking lacks 3 rows that cannot be synced.
              runbook_url: docs/runbook.md#icesyncrowssetaside

  - name: drift alerts until a comparison finds none
    interval: 1m
    input_series:
      - {series: 'icesync_drift_rows{job="icesync",collection="docs"}', values: 0x4 7x4 0x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: IcesyncDriftFound}
      - eval_time: 5m
        alertname: IcesyncDriftFound
        exp_alerts:
          - exp_labels: {severity: warning, collection: docs}
            exp_annotations:
              summary: The last full comparison of docs found 7 wrong rows, and mended them.
              runbook_url: docs/runbook.md#icesyncdriftfound
      - {eval_time: 11m, alertname: IcesyncDriftFound}

  - name: a comparison is overdue after three days, unless there never was one
    interval: 1m
    input_series:
      - {series: 'icesync_last_verified_timestamp_seconds{job="icesync",collection="old"}', values: 3600x4500}
      - {series: 'icesync_last_verified_timestamp_seconds{job="icesync",collection="recent"}', values: 0+60x4500}
      - {series: 'icesync_last_verified_timestamp_seconds{job="icesync",collection="never"}', values: 0x4500}
    alert_rule_test:
      - {eval_time: 72h, alertname: IcesyncVerifyOverdue}
      - eval_time: 75h
        alertname: IcesyncVerifyOverdue
        exp_alerts:
          - exp_labels: {severity: info, collection: old}
            exp_annotations:
              summary: The collection old was last compared with its table 3d 2h 0m 0s ago.
              runbook_url: docs/runbook.md#icesyncverifyoverdue

  - name: a suspension alerts after a day
    interval: 1m
    input_series:
      - {series: 'icesync_suspended{job="icesync",collection="forgotten"}', values: 1x1500}
      - {series: 'icesync_suspended{job="icesync",collection="resumed"}', values: 1x600 0x900}
    alert_rule_test:
      - {eval_time: 23h, alertname: IcesyncLongSuspension}
      - eval_time: 25h
        alertname: IcesyncLongSuspension
        exp_alerts:
          - exp_labels: {severity: info, collection: forgotten}
            exp_annotations:
              summary: The collection forgotten has been suspended for a day, and takes no deletes.
              runbook_url: docs/runbook.md#icesynclongsuspension
