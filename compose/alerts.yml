# docs/operations.md says what to do about each alert.
# A daemon and its standbys must share a job of their own, with a name that starts with "unstale".
groups:
  - name: unstale
    rules:
      - alert: UnstaleNotActive
        expr: |
          (count by (job) (up{job=~"unstale.*"}) unless on (job) unstale_active == 1)
          or absent(up{job=~"unstale.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No daemon is deleting stale keys.

      - alert: UnstaleInstanceDown
        expr: up{job=~"unstale.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: UnstaleServerUnreachable
        expr: unstale_up == 0 and on (job, instance) unstale_active == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The active daemon cannot use {{ $labels.target }}."

      - alert: UnstaleLagging
        expr: max by (job) (unstale_lag_seconds) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Cached values may be {{ $value | humanizeDuration }} out of date."

      - alert: UnstaleFarBehind
        expr: max by (job) (unstale_lag_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Cached values may be {{ $value | humanizeDuration }} out of date."

      - alert: UnstaleRuleBroken
        expr: max by (job) (unstale_rules_broken) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A rule cannot be kept as written; `unstale check` says why.

      - alert: UnstaleDryRun
        expr: min by (job) (unstale_dry_run) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every daemon is in a dry run, so nothing is deleted.

      - alert: UnstaleCheckpointOld
        expr: max by (job) (unstale_checkpoint_age_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The checkpoint was last written {{ $value | humanizeDuration }} ago."

      - alert: UnstaleReplicaDown
        expr: unstale_replica_up == 0 and on (job, instance) unstale_active == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The read replica {{ $labels.replica }} does not answer."

      - alert: UnstaleReplicaLagging
        expr: max by (job, replica) (unstale_replica_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Second deletes have waited {{ $value | humanizeDuration }} for {{ $labels.replica }}."

      # A lost log is mostly met at start, before the first scrape, where increase() cannot see it.
      - alert: UnstaleLogUnreadable
        expr: |
          count by (job, reason) (
            increase(unstale_sweeps_total{reason=~"lost_log|unknown_event"}[30m]) > 0
            or (unstale_sweeps_total{reason=~"lost_log|unknown_event"} > 0 unless unstale_sweeps_total offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Part of the binlog could not be read ({{ $labels.reason }}), so every rule was swept."

      # The reasons left out happen once, or have an alert of their own.
      - alert: UnstaleSweepingOften
        expr: |
          sum by (job, reason) (
            increase(unstale_sweeps_total{reason=~"ddl|unlogged_ddl|statement|cascade|match|partial_image|schema_mismatch|xa|overflow|lookup"}[15m])
          ) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Sweeps keep emptying the cache ({{ $labels.reason }})."

      - alert: UnstaleQueriesFailing
        expr: |
          sum by (job, kind) (rate(unstale_queries_total{result="error"}[5m]))
          / sum by (job, kind) (rate(unstale_queries_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the daemon's {{ $labels.kind }} queries fail."
