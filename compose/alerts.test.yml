# Run by scripts/check-deploy. A series has one value a minute; "1x5" is six ones.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy daemon and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="unstale",instance="a"}', values: 1x60}
      - {series: 'up{job="unstale",instance="b"}', values: 1x60}
      - {series: 'up{job="another",instance="c"}', values: 0x60}
      - {series: 'unstale_active{job="unstale",instance="a"}', values: 1x60}
      - {series: 'unstale_active{job="unstale",instance="b"}', values: 0x60}
      - {series: 'unstale_up{job="unstale",instance="a",target="mysql"}', values: 1x60}
      - {series: 'unstale_up{job="unstale",instance="b",target="mysql"}', values: 0x60}
      - {series: 'unstale_replica_up{job="unstale",instance="a",replica="r:3306"}', values: 1x60}
      - {series: 'unstale_replica_up{job="unstale",instance="b",replica="r:3306"}', values: 0x60}
      - {series: 'unstale_replica_lag_seconds{job="unstale",instance="a",replica="r:3306"}', values: 2x60}
      - {series: 'unstale_lag_seconds{job="unstale",instance="a"}', values: 1x60}
      - {series: 'unstale_rules_broken{job="unstale",instance="a"}', values: 0x60}
      - {series: 'unstale_checkpoint_age_seconds{job="unstale",instance="a"}', values: 1x60}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="start"}', values: 0+100x60}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="ddl"}', values: 0x10 200x49}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="lost_log"}', values: 0x60}
      - {series: 'unstale_queries_total{job="unstale",instance="a",kind="value",result="ok"}', values: 0+99x60}
      - {series: 'unstale_queries_total{job="unstale",instance="a",kind="value",result="error"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: a takeover reports the lost daemon, and no outage
    interval: 1m
    input_series:
      - {series: 'up{job="unstale",instance="a"}', values: 1 0x9}
      - {series: 'up{job="unstale",instance="b"}', values: 1x10}
      - {series: 'unstale_active{job="unstale",instance="a"}', values: 1 stale}
      - {series: 'unstale_active{job="unstale",instance="b"}', values: 0 0 1x8}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 5m, exp_samples: []}
    alert_rule_test:
      - alertname: UnstaleInstanceDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}

  - name: one job's active daemon does not cover for a dead or idle job
    interval: 1m
    input_series:
      - {series: 'up{job="unstale-shop",instance="a"}', values: 1x2}
      - {series: 'unstale_active{job="unstale-shop",instance="a"}', values: 1x2}
      - {series: 'up{job="unstale-dead",instance="b"}', values: 0x2}
      - {series: 'up{job="unstale-idle",instance="c"}', values: 1x2}
      - {series: 'unstale_active{job="unstale-idle",instance="c"}', values: 0x2}
    alert_rule_test:
      - alertname: UnstaleNotActive
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: unstale-dead}
            exp_annotations: {summary: No daemon is deleting stale keys.}
          - exp_labels: {severity: critical, job: unstale-idle}
            exp_annotations: {summary: No daemon is deleting stale keys.}

  - name: having no target at all is an outage
    interval: 1m
    alert_rule_test:
      - alertname: UnstaleNotActive
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No daemon is deleting stale keys.}

  - name: a Redis outage is named, and escalates as the lag grows
    interval: 1m
    input_series:
      - {series: 'unstale_active{job="unstale",instance="a"}', values: 1x10}
      - {series: 'unstale_up{job="unstale",instance="a",target="mysql"}', values: 1x10}
      - {series: 'unstale_up{job="unstale",instance="a",target="redis"}', values: 1 0x9}
      - {series: 'unstale_lag_seconds{job="unstale",instance="a"}', values: 0+60x10}
      - {series: 'unstale_lag_seconds{job="unstale",instance="b"}', values: 0x10}
      - {series: 'unstale_checkpoint_age_seconds{job="unstale",instance="a"}', values: 0+60x10}
    alert_rule_test:
      - {alertname: UnstaleServerUnreachable, eval_time: 1m}
      - alertname: UnstaleServerUnreachable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: unstale, instance: a, target: redis}
            exp_annotations: {summary: The active daemon cannot use redis.}
      - {alertname: UnstaleLagging, eval_time: 2m}
      - alertname: UnstaleLagging
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale}
            exp_annotations: {summary: Cached values may be 3m 0s out of date.}
      - alertname: UnstaleCheckpointOld
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale}
            exp_annotations: {summary: The checkpoint was last written 4m 0s ago.}
      - {alertname: UnstaleFarBehind, eval_time: 6m}
      - alertname: UnstaleFarBehind
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: unstale}
            exp_annotations: {summary: Cached values may be 7m 0s out of date.}

  - name: a broken rule is reported until it is mended
    interval: 1m
    input_series:
      - {series: 'unstale_rules_broken{job="unstale",instance="a"}', values: 0 1 1 0}
    alert_rule_test:
      - alertname: UnstaleRuleBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale}
            exp_annotations: {summary: "A rule cannot be kept as written; `unstale check` says why."}
      - {alertname: UnstaleRuleBroken, eval_time: 3m}

  - name: a dry run is reported only if no real daemon runs beside it
    interval: 1m
    input_series:
      - {series: 'unstale_dry_run{job="unstale",instance="a"}', values: 1x20}
      - {series: 'unstale_dry_run{job="unstale-trial",instance="b"}', values: 1x20}
      - {series: 'unstale_dry_run{job="unstale-trial",instance="c"}', values: 0x20}
    alert_rule_test:
      - alertname: UnstaleDryRun
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale}
            exp_annotations: {summary: "Every daemon is in a dry run, so nothing is deleted."}

  - name: dead and slow replicas are named
    interval: 1m
    input_series:
      - {series: 'unstale_active{job="unstale",instance="a"}', values: 1x5}
      - {series: 'unstale_replica_up{job="unstale",instance="a",replica="dead:3306"}', values: 0x5}
      - {series: 'unstale_replica_up{job="unstale",instance="a",replica="slow:3306"}', values: 1x5}
      - {series: 'unstale_replica_lag_seconds{job="unstale",instance="a",replica="slow:3306"}', values: 45x5}
    alert_rule_test:
      - alertname: UnstaleReplicaDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, instance: a, replica: "dead:3306"}
            exp_annotations: {summary: "The read replica dead:3306 does not answer."}
      - alertname: UnstaleReplicaLagging
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, replica: "slow:3306"}
            exp_annotations: {summary: "Second deletes have waited 45s for slow:3306."}

  - name: an unreadable log is reported for half an hour, even if met before the first scrape
    interval: 1m
    input_series:
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="lost_log"}', values: 1x80}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="unknown_event"}', values: 0x39 1x40}
    alert_rule_test:
      - alertname: UnstaleLogUnreadable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, reason: lost_log}
            exp_annotations: {summary: "Part of the binlog could not be read (lost_log), so every rule was swept."}
      - alertname: UnstaleLogUnreadable
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, reason: unknown_event}
            exp_annotations: {summary: "Part of the binlog could not be read (unknown_event), so every rule was swept."}
      - {alertname: UnstaleLogUnreadable, eval_time: 75m}

  - name: a steady flow of statements is reported
    interval: 1m
    input_series:
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="statement"}', values: 0+5x40}
    alert_rule_test:
      - alertname: UnstaleSweepingOften
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, reason: statement}
            exp_annotations: {summary: Sweeps keep emptying the cache (statement).}

  - name: failing queries are reported by kind
    interval: 1m
    input_series:
      - {series: 'unstale_queries_total{job="unstale",instance="a",kind="lookup",result="ok"}', values: 0+30x15}
      - {series: 'unstale_queries_total{job="unstale",instance="a",kind="lookup",result="error"}', values: 0+10x15}
      - {series: 'unstale_queries_total{job="unstale",instance="a",kind="value",result="ok"}', values: 0+9000x15}
    alert_rule_test:
      - alertname: UnstaleQueriesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, kind: lookup}
            exp_annotations: {summary: 25% of the daemon's lookup queries fail.}
