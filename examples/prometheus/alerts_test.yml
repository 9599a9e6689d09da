# promtool test rules examples/prometheus/alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - name: only a queue that lasts is saturation
    interval: 1m
    input_series:
      - { series: 'callboard_resident_slots_limit{instance="a"}', values: 35x30 }
      - { series: 'callboard_resident_slots_used{instance="a"}', values: 35x30 }
      - { series: 'callboard_admission_queue_depth{instance="a"}', values: 15x12 0x17 }
    alert_rule_test:
      - { alertname: CallboardPoolSaturated, eval_time: 9m }
      - alertname: CallboardPoolSaturated
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "Every slot is in use and 15 tasks wait. `callboard capacity` shows who holds them."
      - { alertname: CallboardPoolSaturated, eval_time: 30m }

  - name: a long pause alerts, and a long run does not
    interval: 1m
    input_series:
      - { series: 'callboard_runs{instance="a",status="paused"}', values: 1x35 0x5 }
      - { series: 'callboard_runs{instance="a",status="running"}', values: 2x40 }
    alert_rule_test:
      - { alertname: CallboardRunPaused, eval_time: 29m }
      - alertname: CallboardRunPaused
        eval_time: 31m
        exp_alerts:
          - exp_labels: { instance: a, status: paused, severity: warning }
            exp_annotations:
              summary: "Paused runs: 1. `callboard runs` lists them."
      - { alertname: CallboardRunPaused, eval_time: 40m }

  - name: a question alerts until it is answered
    interval: 1m
    input_series:
      - { series: 'callboard_open_questions{instance="a"}', values: 2x18 0x5 }
    alert_rule_test:
      - { alertname: CallboardQuestionUnanswered, eval_time: 14m }
      - alertname: CallboardQuestionUnanswered
        eval_time: 16m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "Questions that wait for a person: 2. `callboard questions` lists them."
      - { alertname: CallboardQuestionUnanswered, eval_time: 20m }

  - name: a slow disk alerts, and a fast or idle one does not
    interval: 1m
    input_series:
      - { series: 'callboard_journal_commit_seconds_bucket{instance="slow",le="0.25"}', values: 0+90x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="slow",le="0.5"}', values: 0+100x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="slow",le="+Inf"}', values: 0+100x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="fast",le="0.25"}', values: 0+99x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="fast",le="0.5"}', values: 0+100x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="fast",le="+Inf"}', values: 0+100x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="idle",le="0.25"}', values: 0x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="idle",le="0.5"}', values: 9x15 }
      - { series: 'callboard_journal_commit_seconds_bucket{instance="idle",le="+Inf"}', values: 9x15 }
    alert_rule_test:
      - { alertname: CallboardSlowCommits, eval_time: 4m }
      - alertname: CallboardSlowCommits
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: slow, severity: warning }
            exp_annotations:
              summary: "More than one commit in twenty takes over 250 ms. Check the data root's disk."

  - name: an actor that stays stuck alerts, and one slow moment does not
    interval: 1m
    input_series:
      - { series: 'callboard_stuck_actors{instance="a"}', values: 0 1 0 1 1 1 }
    alert_rule_test:
      - { alertname: CallboardActorStuck, eval_time: 1m }
      - { alertname: CallboardActorStuck, eval_time: 2m }
      - alertname: CallboardActorStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: "An actor is stuck. `callboard actors` names it."
