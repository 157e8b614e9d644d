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
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="start",table="shop.users"}', values: 0+100x60}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="ddl",table="shop.users"}', values: 0x10 200x49}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="lost_log",table=""}', values: 0x60}
      - {series: 'unstale_largest_sweep_keys{job="unstale",instance="a",table="shop.users"}', values: 99999x60}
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
            exp_annotations:
              summary: a does not answer scrapes.
              runbook_url: docs/operations.md#unstaleinstancedown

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
            exp_annotations:
              summary: No daemon is deleting stale keys.
              runbook_url: docs/operations.md#unstalenotactive
          - exp_labels: {severity: critical, job: unstale-idle}
            exp_annotations:
              summary: No daemon is deleting stale keys.
              runbook_url: docs/operations.md#unstalenotactive

  - name: having no target at all is an outage
    interval: 1m
    alert_rule_test:
      - alertname: UnstaleNotActive
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No daemon is deleting stale keys.
              runbook_url: docs/operations.md#unstalenotactive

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
            exp_annotations:
              summary: The active daemon cannot use redis.
              runbook_url: docs/operations.md#unstaleserverunreachable
      - {alertname: UnstaleLagging, eval_time: 2m}
      - alertname: UnstaleLagging
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale}
            exp_annotations:
              summary: Cached values may be 3m 0s out of date.
              runbook_url: docs/operations.md#unstalelagging
      - alertname: UnstaleCheckpointOld
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale}
            exp_annotations:
              summary: The checkpoint was last written 4m 0s ago.
              runbook_url: docs/operations.md#unstalecheckpointold
      - {alertname: UnstaleFarBehind, eval_time: 6m}
      - alertname: UnstaleFarBehind
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: unstale}
            exp_annotations:
              summary: Cached values may be 7m 0s out of date.
              runbook_url: docs/operations.md#unstalefarbehind

  - name: a broken rule is reported until it is mended
    interval: 1m
    input_series:
      - {series: 'unstale_rules_broken{job="unstale",instance="a"}', values: 0 1 1 0}
    alert_rule_test:
      - alertname: UnstaleRuleBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale}
            exp_annotations:
              summary: "A rule is broken; `unstale check` says why."
              runbook_url: docs/operations.md#unstalerulebroken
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
            exp_annotations:
              summary: "Every daemon is in a dry run, so nothing is deleted."
              runbook_url: docs/operations.md#unstaledryrun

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
          - exp_labels: {severity: warning, job: unstale, replica: "dead:3306"}
            exp_annotations:
              summary: "The read replica dead:3306 does not answer."
              runbook_url: docs/operations.md#unstalereplicadown
      - alertname: UnstaleReplicaLagging
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, replica: "slow:3306"}
            exp_annotations:
              summary: "The read replica slow:3306 is 45s behind."
              runbook_url: docs/operations.md#unstalereplicalagging

  - name: an unreadable log is reported for half an hour, even if met before the first scrape
    interval: 1m
    input_series:
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="lost_log",table=""}', values: 0x80}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="lost_log",table="shop.users"}', values: 1x80}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="lost_log",table="shop.orders"}', values: 1x80}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="unknown_event",table=""}', values: 0x80}
      - series: 'unstale_sweeps_total{job="unstale",instance="a",reason="unknown_event",table="shop.users"}'
        values: _x40 1x39 2x9
    alert_rule_test:
      - alertname: UnstaleLogUnreadable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, reason: lost_log}
            exp_annotations:
              summary: "Part of the binlog could not be read (lost_log), so every rule was swept."
              runbook_url: docs/operations.md#unstalelogunreadable
      - alertname: UnstaleLogUnreadable
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, reason: unknown_event}
            exp_annotations:
              summary: "Part of the binlog could not be read (unknown_event), so every rule was swept."
              runbook_url: docs/operations.md#unstalelogunreadable
      - {alertname: UnstaleLogUnreadable, eval_time: 75m}
      - alertname: UnstaleLogUnreadable
        eval_time: 81m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, reason: unknown_event}
            exp_annotations:
              summary: "Part of the binlog could not be read (unknown_event), so every rule was swept."
              runbook_url: docs/operations.md#unstalelogunreadable

  - name: a large sweep is reported at once with its table, for as long as the daemon remembers it
    interval: 1m
    input_series:
      - series: 'unstale_largest_sweep_keys{job="unstale",instance="a",table="shop.products"}'
        values: 0 40000 250000x14 0
      - {series: 'unstale_largest_sweep_keys{job="unstale",instance="a",table="shop.users"}', values: 500x17}
    alert_rule_test:
      - {alertname: UnstaleLargeSweep, eval_time: 1m}
      - alertname: UnstaleLargeSweep
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, table: shop.products}
            exp_annotations:
              summary: One sweep has deleted 250k keys of shop.products.
              runbook_url: docs/operations.md#unstalelargesweep
      - {alertname: UnstaleLargeSweep, eval_time: 17m}

  - name: a few sweeps of many tables are not many sweeps
    interval: 1m
    input_series:
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="xa",table="shop.users"}', values: 1+0.4x60}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="xa",table="shop.orders"}', values: 1+0.4x60}
      - {series: 'unstale_sweeps_total{job="unstale",instance="a",reason="xa",table="shop.products"}', values: 1+0.4x60}
    alert_rule_test:
      - {alertname: UnstaleSweepingOften, eval_time: 60m}

  - name: a steady flow of statements is reported
    interval: 1m
    input_series:
      - series: 'unstale_sweeps_total{job="unstale",instance="a",reason="statement",table="shop.users"}'
        values: 1+5x40
    alert_rule_test:
      - alertname: UnstaleSweepingOften
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, reason: statement, table: shop.users}
            exp_annotations:
              summary: The keys of shop.users are swept again and again (statement).
              runbook_url: docs/operations.md#unstalesweepingoften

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
            exp_annotations:
              summary: 25% of the daemon's lookup queries fail.
              runbook_url: docs/operations.md#unstalequeriesfailing

  - name: one cache's active daemon does not cover for another cache
    interval: 1m
    input_series:
      - {series: 'up{job="unstale",instance="a"}', values: 1x2}
      - {series: 'unstale_active{job="unstale",instance="a",cache="eu:6379/0"}', values: 1x2}
      - {series: 'unstale_active{job="unstale",instance="a",cache="us:6379/0"}', values: 0x2}
    alert_rule_test:
      - alertname: UnstaleNotActive
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: unstale, cache: "us:6379/0"}
            exp_annotations:
              summary: No daemon is deleting stale keys.
              runbook_url: docs/operations.md#unstalenotactive

  # Daemon a is active for eu, and b for us. Only b's trouble with us counts.
  - name: with several caches an alert names the one in trouble, and a replica is reported once
    interval: 1m
    input_series:
      - {series: 'unstale_active{job="unstale",instance="a",cache="eu:6379/0"}', values: 1x15}
      - {series: 'unstale_active{job="unstale",instance="a",cache="us:6379/0"}', values: 0x15}
      - {series: 'unstale_active{job="unstale",instance="b",cache="eu:6379/0"}', values: 0x15}
      - {series: 'unstale_active{job="unstale",instance="b",cache="us:6379/0"}', values: 1x15}
      - {series: 'unstale_up{job="unstale",instance="a",cache="eu:6379/0",target="redis"}', values: 1x15}
      - {series: 'unstale_up{job="unstale",instance="a",cache="us:6379/0",target="redis"}', values: 0x15}
      - {series: 'unstale_up{job="unstale",instance="b",cache="eu:6379/0",target="redis"}', values: 0x15}
      - {series: 'unstale_up{job="unstale",instance="b",cache="us:6379/0",target="redis"}', values: 0x15}
      - {series: 'unstale_lag_seconds{job="unstale",instance="a",cache="eu:6379/0"}', values: 0x15}
      - {series: 'unstale_lag_seconds{job="unstale",instance="b",cache="us:6379/0"}', values: 60x15}
      - {series: 'unstale_replica_up{job="unstale",instance="a",cache="eu:6379/0",replica="r:3306"}', values: 0x15}
      - {series: 'unstale_replica_up{job="unstale",instance="b",cache="us:6379/0",replica="r:3306"}', values: 0x15}
      - {series: 'unstale_largest_sweep_keys{job="unstale",instance="a",cache="eu:6379/0",table="shop.t"}', values: 100000x15}
      - {series: 'unstale_largest_sweep_keys{job="unstale",instance="b",cache="us:6379/0",table="shop.t"}', values: 9x15}
    alert_rule_test:
      - alertname: UnstaleServerUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: unstale, instance: b, cache: "us:6379/0", target: redis}
            exp_annotations:
              summary: The active daemon cannot use redis.
              runbook_url: docs/operations.md#unstaleserverunreachable
      - alertname: UnstaleLagging
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, cache: "us:6379/0"}
            exp_annotations:
              summary: Cached values may be 1m 0s out of date.
              runbook_url: docs/operations.md#unstalelagging
      - alertname: UnstaleReplicaDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, replica: "r:3306"}
            exp_annotations:
              summary: "The read replica r:3306 does not answer."
              runbook_url: docs/operations.md#unstalereplicadown
      - alertname: UnstaleLargeSweep
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: unstale, cache: "eu:6379/0", table: shop.t}
            exp_annotations:
              summary: One sweep has deleted 100k keys of shop.t.
              runbook_url: docs/operations.md#unstalelargesweep
