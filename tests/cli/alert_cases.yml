# For `promtool test rules`. Each case is quiet at its first time and fires at its second.
rule_files: [../../deploy/alerts.yml]
tests:
  - name: one replica down is no outage; both are
    interval: 1m
    input_series:
      - series: 'up{job="attachsvc", instance="a"}'
        values: 0x20
      - series: 'up{job="attachsvc", instance="b"}'
        values: 1x9 0x10
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="AttachsvcDown", alertstate="firing"})'}
      - eval_time: 13m
        expr: 'count(ALERTS{alertname="AttachsvcDown", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a job that is not scraped at all
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1x20
    promql_expr_test:
      - {eval_time: 1m, expr: 'count(ALERTS{alertname="AttachsvcDown", alertstate="firing"})'}
      - eval_time: 3m
        expr: 'count(ALERTS{alertname="AttachsvcDown", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a blip of the database passes
    interval: 1m
    input_series:
      - series: 'attachsvc_database_up{job="attachsvc"}'
        values: 1 0 1 1 0x5
    promql_expr_test:
      - {eval_time: 2m, expr: 'count(ALERTS{alertname="AttachsvcDatabaseAway", alertstate="firing"})'}
      - eval_time: 6m
        expr: 'count(ALERTS{alertname="AttachsvcDatabaseAway", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: only the service's own descriptors count
    interval: 1m
    input_series:
      - {series: 'attachsvc_leader{job="attachsvc"}', values: 1x20}
      - {series: 'process_max_fds{job="attachsvc"}', values: 1000x20}
      - {series: 'process_open_fds{job="attachsvc"}', values: 100x9 900x10}
      - {series: 'process_max_fds{job="other"}', values: 1000x20}
      - {series: 'process_open_fds{job="other"}', values: 900x20}
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="AttachsvcDescriptorsRunningOut", alertstate="firing"})'}
      - eval_time: 17m
        expr: 'count(ALERTS{alertname="AttachsvcDescriptorsRunningOut", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a follower is no cause for alarm
    interval: 1m
    input_series:
      - series: 'attachsvc_leader{job="attachsvc", instance="a"}'
        values: 0x10
      - series: 'attachsvc_leader{job="attachsvc", instance="b"}'
        values: 1x4 0x5
    promql_expr_test:
      - {eval_time: 4m, expr: 'count(ALERTS{alertname="AttachsvcNoLeader", alertstate="firing"})'}
      - eval_time: 7m
        expr: 'count(ALERTS{alertname="AttachsvcNoLeader", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: an uncertain attachment
    interval: 1m
    input_series:
      - series: 'attachsvc_attachments{job="attachsvc", state="attached"}'
        values: 9x20
      - series: 'attachsvc_attachments{job="attachsvc", state="uncertain"}'
        values: 0x9 1x10
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="AttachsvcAttachmentStuck", alertstate="firing"})'}
      - eval_time: 14m
        expr: 'count(ALERTS{alertname="AttachsvcAttachmentStuck", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a request that is never sent
    interval: 1m
    input_series:
      - series: 'attachsvc_oldest_unfinished_seconds{job="attachsvc"}'
        values: 0+60x20
    promql_expr_test:
      - {eval_time: 8m, expr: 'count(ALERTS{alertname="AttachsvcAttachmentStuck", alertstate="firing"})'}
      - eval_time: 10m
        expr: 'count(ALERTS{alertname="AttachsvcAttachmentStuck", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a few failed calls, and then only failed calls
    interval: 1m
    input_series:
      - series: 'attachsvc_ec2_calls_total{job="attachsvc", outcome="ok"}'
        values: 0+10x20 200x20
      - series: 'attachsvc_ec2_calls_total{job="attachsvc", outcome="unsent"}'
        values: 0+2x41
    promql_expr_test:
      - {eval_time: 20m, expr: 'count(ALERTS{alertname="AttachsvcEc2Failing", alertstate="firing"})'}
      - eval_time: 38m
        expr: 'count(ALERTS{alertname="AttachsvcEc2Failing", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a burst of throttling, and then throttling that lasts
    interval: 1m
    input_series:
      - series: 'attachsvc_ec2_calls_total{job="attachsvc", action="AttachVolume", outcome="throttled"}'
        values: 0 50x20 50+1x20
    promql_expr_test:
      - {eval_time: 20m, expr: 'count(ALERTS{alertname="AttachsvcThrottled", alertstate="firing"})'}
      - eval_time: 40m
        expr: 'count(ALERTS{alertname="AttachsvcThrottled", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: sweeps stop
    interval: 1m
    input_series:
      - series: 'attachsvc_sweep_age_seconds{job="attachsvc"}'
        values: 30x10 90+60x15
    promql_expr_test:
      - {eval_time: 12m, expr: 'count(ALERTS{alertname="AttachsvcSweepLate", alertstate="firing"})'}
      - eval_time: 22m
        expr: 'count(ALERTS{alertname="AttachsvcSweepLate", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: old drift, and then new
    interval: 1m
    input_series:
      - series: 'attachsvc_drift_total{job="attachsvc"}'
        values: 4x10 5x5
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertname="AttachsvcDrift", alertstate="firing"})'}
      - eval_time: 12m
        expr: 'count(ALERTS{alertname="AttachsvcDrift", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: an agent restarts, and then dies
    interval: 1m
    input_series:
      - series: 'attachsvc_silent_agents{job="attachsvc"}'
        values: 1x3 0x7 1x15
    promql_expr_test:
      - {eval_time: 11m, expr: 'count(ALERTS{alertname="AttachsvcAgentsSilent", alertstate="firing"})'}
      - eval_time: 24m
        expr: 'count(ALERTS{alertname="AttachsvcAgentsSilent", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: letters that stay quarantined, and then more
    interval: 1m
    input_series:
      - series: 'attachsvc_quarantined_letters{job="attachsvc"}'
        values: 7x70 10x5
    promql_expr_test:
      - {eval_time: 70m, expr: 'count(ALERTS{alertname="AttachsvcLettersQuarantined", alertstate="firing"})'}
      - eval_time: 73m
        expr: 'count(ALERTS{alertname="AttachsvcLettersQuarantined", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a forgotten pause
    interval: 1m
    input_series:
      - series: 'attachsvc_paused{job="attachsvc"}'
        values: 1x70
    promql_expr_test:
      - {eval_time: 50m, expr: 'count(ALERTS{alertname="AttachsvcPaused", alertstate="firing"})'}
      - eval_time: 62m
        expr: 'count(ALERTS{alertname="AttachsvcPaused", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: ordinary refusals, and then a fault
    interval: 1m
    input_series:
      - series: 'attachsvc_refusals_total{job="attachsvc", code="volume_in_use"}'
        values: 0+5x20
      - series: 'attachsvc_refusals_total{job="attachsvc", code="internal_error"}'
        values: 0x10 1x5
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertname="AttachsvcInternalErrors", alertstate="firing"})'}
      - eval_time: 12m
        expr: 'count(ALERTS{alertname="AttachsvcInternalErrors", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a mount fails for good
    interval: 1m
    input_series:
      - series: 'attachsvc_failed_mounts{job="attachsvc"}'
        values: 0x9 1x20
    promql_expr_test:
      - {eval_time: 13m, expr: 'count(ALERTS{alertname="AttachsvcMountFailed", alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count(ALERTS{alertname="AttachsvcMountFailed", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a volume stays full
    interval: 1m
    input_series:
      - series: 'attachsvc_full_volumes{job="attachsvc"}'
        values: 0x9 1x20
    promql_expr_test:
      - {eval_time: 23m, expr: 'count(ALERTS{alertname="AttachsvcVolumeNearlyFull", alertstate="firing"})'}
      - eval_time: 26m
        expr: 'count(ALERTS{alertname="AttachsvcVolumeNearlyFull", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a volume meets its ceiling
    interval: 1m
    input_series:
      - series: 'attachsvc_blocked_volumes{job="attachsvc"}'
        values: 0x9 1x20
    promql_expr_test:
      - {eval_time: 13m, expr: 'count(ALERTS{alertname="AttachsvcVolumeCannotGrow", alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count(ALERTS{alertname="AttachsvcVolumeCannotGrow", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a large and a small class fill up, and one of a single volume stays empty
    interval: 1m
    input_series:
      - series: 'attachsvc_class_max_volumes{job="attachsvc", class="ci"}'
        values: 200x40
      - series: 'attachsvc_class_volumes{job="attachsvc", class="ci"}'
        values: 159x19 160x20
      - series: 'attachsvc_class_max_volumes{job="attachsvc", class="db"}'
        values: 3x40
      - series: 'attachsvc_class_volumes{job="attachsvc", class="db"}'
        values: 1x19 2x20
      - series: 'attachsvc_class_max_volumes{job="attachsvc", class="one"}'
        values: 1x40
      - series: 'attachsvc_class_volumes{job="attachsvc", class="one"}'
        values: 0x40
    promql_expr_test:
      - {eval_time: 33m, expr: 'count(ALERTS{alertname="AttachsvcClassNearlyFull", alertstate="firing"})'}
      - eval_time: 36m
        expr: 'count(ALERTS{alertname="AttachsvcClassNearlyFull", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 2}]

  - name: a job fails
    interval: 1m
    input_series:
      - series: 'attachsvc_failed_jobs{job="attachsvc"}'
        values: 0x4 1x5
    promql_expr_test:
      - {eval_time: 4m, expr: 'count(ALERTS{alertname="AttachsvcJobFailed", alertstate="firing"})'}
      - eval_time: 6m
        expr: 'count(ALERTS{alertname="AttachsvcJobFailed", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]

  - name: a creation hangs, and a snapshot takes all day
    interval: 1m
    input_series:
      - series: 'attachsvc_oldest_job_seconds{job="attachsvc", kind="create"}'
        values: 0+60x370
      - series: 'attachsvc_oldest_job_seconds{job="attachsvc", kind="snapshot"}'
        values: 0+60x370
    promql_expr_test:
      - {eval_time: 14m, expr: 'count(ALERTS{alertname="AttachsvcJobSlow", alertstate="firing"})'}
      - eval_time: 5h
        expr: 'count(ALERTS{alertname="AttachsvcJobSlow", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 1}]
      - eval_time: 365m
        expr: 'count(ALERTS{alertname="AttachsvcJobSlow", alertstate="firing"})'
        exp_samples: [{labels: '{}', value: 2}]
