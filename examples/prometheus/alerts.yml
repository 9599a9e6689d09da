groups:
  - name: callboard
    rules:
      # A full pool is normal during a fan-out, so this waits for a queue that lasts.
      - alert: CallboardPoolSaturated
        expr: >
          callboard_admission_queue_depth > 0
          and callboard_resident_slots_used >= callboard_resident_slots_limit
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Every slot is in use and {{ $value }} tasks wait. `callboard capacity` shows who holds them."

      - alert: CallboardRunPaused
        expr: callboard_runs{status="paused"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Paused runs: {{ $value }}. `callboard runs` lists them."

      - alert: CallboardQuestionUnanswered
        expr: callboard_open_questions > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Questions that wait for a person: {{ $value }}. `callboard questions` lists them."

      # Each step of a run waits for its commit, so a slow disk slows every run.
      - alert: CallboardSlowCommits
        expr: histogram_quantile(0.95, rate(callboard_journal_commit_seconds_bucket[5m])) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "More than one commit in twenty takes over 250 ms. Check the data root's disk."

      # A commit that never returns is in no histogram, but shows here.
      - alert: CallboardActorStuck
        expr: callboard_stuck_actors > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "An actor is stuck. `callboard actors` names it."
