# A daemon and its standbys must share a job of their own, with a name that starts with "unstale".
# Metrics have the label "cache" only if the daemon has several caches. Every rule here works either way.
# Each runbook_url is a path in the repository. docs/operations.md shows how to put your copy's address before it.
groups:
  - name: unstale
    rules:
      - alert: UnstaleNotActive
        expr: |
          max by (job, cache) (unstale_active{job=~"unstale.*"}) == 0
          or (count by (job) (up{job=~"unstale.*"}) unless on (job) unstale_active)
          or absent(up{job=~"unstale.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No daemon is deleting stale keys.
          runbook_url: docs/operations.md#unstalenotactive

      - alert: UnstaleInstanceDown
        expr: up{job=~"unstale.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook_url: docs/operations.md#unstaleinstancedown

      - alert: UnstaleServerUnreachable
        expr: unstale_up == 0 and on (job, instance, cache) unstale_active == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The active daemon cannot use {{ $labels.target }}."
          runbook_url: docs/operations.md#unstaleserverunreachable

      - alert: UnstaleLagging
        expr: max by (job, cache) (unstale_lag_seconds) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Cached values may be {{ $value | humanizeDuration }} out of date."
          runbook_url: docs/operations.md#unstalelagging

      - alert: UnstaleFarBehind
        expr: max by (job, cache) (unstale_lag_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Cached values may be {{ $value | humanizeDuration }} out of date."
          runbook_url: docs/operations.md#unstalefarbehind

      - alert: UnstaleRuleBroken
        expr: max by (job, cache) (unstale_rules_broken) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A rule is broken; `unstale check` says why.
          runbook_url: docs/operations.md#unstalerulebroken

      - alert: UnstaleDryRun
        expr: min by (job) (unstale_dry_run) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every daemon is in a dry run, so nothing is deleted.
          runbook_url: docs/operations.md#unstaledryrun

      - alert: UnstaleCheckpointOld
        expr: max by (job, cache) (unstale_checkpoint_age_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The checkpoint was last written {{ $value | humanizeDuration }} ago."
          runbook_url: docs/operations.md#unstalecheckpointold

      - alert: UnstaleReplicaDown
        expr: count by (job, replica) (unstale_replica_up == 0 and on (job, instance, cache) unstale_active == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The read replica {{ $labels.replica }} does not answer."
          runbook_url: docs/operations.md#unstalereplicadown

      - alert: UnstaleReplicaLagging
        expr: max by (job, replica) (unstale_replica_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The read replica {{ $labels.replica }} is {{ $value | humanizeDuration }} behind."
          runbook_url: docs/operations.md#unstalereplicalagging

      # A table's series begins at 1 with its first sweep, and increase() cannot see that step.
      - alert: UnstaleLogUnreadable
        expr: |
          count by (job, cache, reason) (
            increase(unstale_sweeps_total{reason=~"lost_log|unknown_event"}[30m]) > 0
            or (unstale_sweeps_total{reason=~"lost_log|unknown_event"} > 0 unless unstale_sweeps_total offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Part of the binlog could not be read ({{ $labels.reason }}), so every rule was swept."
          runbook_url: docs/operations.md#unstalelogunreadable

      # Set the threshold to the number of cache misses that your MySQL would feel.
      - alert: UnstaleLargeSweep
        expr: max by (job, cache, table) (unstale_largest_sweep_keys) >= 100000
        labels: {severity: warning}
        annotations:
          summary: "One sweep has deleted {{ $value | humanize }} keys of {{ $labels.table }}."
          runbook_url: docs/operations.md#unstalelargesweep

      # By table, because a sweep of many tables counts once for each.
      # The reasons left out happen once, or have an alert of their own.
      - alert: UnstaleSweepingOften
        expr: |
          sum by (job, cache, reason, table) (
            increase(unstale_sweeps_total{reason=~"ddl|unlogged_ddl|statement|cascade|match|partial_image|schema_mismatch|xa|overflow|lookup"}[15m])
          ) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The keys of {{ $labels.table }} are swept again and again ({{ $labels.reason }})."
          runbook_url: docs/operations.md#unstalesweepingoften

      - alert: UnstaleQueriesFailing
        expr: |
          sum by (job, cache, kind) (rate(unstale_queries_total{result="error"}[5m]))
          / sum by (job, cache, kind) (rate(unstale_queries_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the daemon's {{ $labels.kind }} queries fail."
          runbook_url: docs/operations.md#unstalequeriesfailing
