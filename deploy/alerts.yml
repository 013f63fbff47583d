# Prometheus alert rules. Scrape every replica's /metrics in a job named attachsvc. Replicas report
# the same fleet, so fleet-wide figures take the max. With several deployments in one Prometheus,
# add the label that tells them apart to each `by (...)`.
groups:
  - name: attachsvc
    rules:
      - alert: AttachsvcDown
        expr: max by (job) (up{job="attachsvc"}) == 0 or absent(up{job="attachsvc"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so nothing can be attached or detached.
          runbook: docs/guides/runbook.md#the-service-is-down

      - alert: AttachsvcDatabaseAway
        expr: attachsvc_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot read or write its database, and refuses attaches and detaches.
          runbook: docs/guides/runbook.md#the-database-is-away

      - alert: AttachsvcDescriptorsRunningOut
        expr: process_open_fds / process_max_fds > 0.7 and on (job, instance) attachsvc_leader
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica has used most of its file descriptors, and will refuse connections.
          runbook: docs/guides/runbook.md#file-descriptors-are-running-out

      - alert: AttachsvcNoLeader
        expr: max by (job) (attachsvc_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the lease, so no request is carried out.
          runbook: docs/guides/runbook.md#no-replica-leads

      - alert: AttachsvcAttachmentStuck
        expr: >-
          max by (job) (attachsvc_attachments{state="uncertain"}) > 0
          or max by (job) (attachsvc_oldest_unfinished_seconds) > 300
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: An attach or a detach is not finishing. Run `attachsvc status`.
          runbook: docs/guides/runbook.md#an-attachment-is-stuck

      - alert: AttachsvcEc2Failing
        expr: >-
          sum by (job) (rate(attachsvc_ec2_calls_total{outcome=~"refused|unknown|unsent"}[5m]))
          > 0.5 * sum by (job) (rate(attachsvc_ec2_calls_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Most calls to EC2 fail. Run `attachsvc doctor`.
          runbook: docs/guides/runbook.md#calls-to-ec2-fail

      - alert: AttachsvcThrottled
        expr: sum by (job, action) (rate(attachsvc_ec2_calls_total{outcome="throttled"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: EC2 keeps throttling the service.
          runbook: docs/guides/runbook.md#ec2-throttles-the-service

      # 300 s is five times the default reconcile_interval.
      - alert: AttachsvcSweepLate
        expr: min by (job) (attachsvc_sweep_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The mappings have not been compared with EC2 for a while.
          runbook: docs/guides/runbook.md#the-mappings-are-stale

      - alert: AttachsvcDrift
        expr: sum by (job) (increase(attachsvc_drift_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: Volumes were attached or detached without the service.
          runbook: docs/guides/runbook.md#something-else-moves-volumes

      - alert: AttachsvcAgentsSilent
        expr: max by (job) (attachsvc_silent_agents) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent with mounted volumes has stopped reporting.
          runbook: docs/guides/runbook.md#an-agent-is-silent

      - alert: AttachsvcMountFailed
        expr: max by (job) (attachsvc_failed_mounts) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A workload cannot use its volume. Run `attachsvc mounts --failed`.
          runbook: docs/guides/runbook.md#a-mount-has-failed

      - alert: AttachsvcVolumeNearlyFull
        expr: max by (job) (attachsvc_full_volumes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A volume is over 90% full. Run `attachsvc mounts --fuller-than 90`.
          runbook: docs/guides/runbook.md#a-volume-is-nearly-full

      - alert: AttachsvcVolumeCannotGrow
        expr: max by (job) (attachsvc_blocked_volumes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A volume is filling up, and its class cannot grow it. Run `attachsvc status`.
          runbook: docs/guides/runbook.md#a-volume-cannot-grow

      # Rounding up gives a small class its warning too, while it has one place left.
      - alert: AttachsvcClassNearlyFull
        expr: >-
          max by (job, class) (attachsvc_class_max_volumes - (attachsvc_class_volumes > 0))
          <= max by (job, class) (ceil(attachsvc_class_max_volumes / 5))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A class has at most a fifth of its max_volumes left.
          runbook: docs/guides/runbook.md#a-class-is-nearly-full

      - alert: AttachsvcJobFailed
        expr: max by (job) (attachsvc_failed_jobs) > 0
        labels: {severity: warning}
        annotations:
          summary: A job has failed in the last hour. Run `attachsvc jobs --state failed`.
          runbook: docs/guides/runbook.md#a-job-has-failed

      # A first snapshot can take hours, and a change may have to wait for the one before it.
      - alert: AttachsvcJobSlow
        expr: >-
          max by (job, kind) (attachsvc_oldest_job_seconds{kind!~"snapshot|move|handover|change"}) > 900
          or max by (job, kind) (attachsvc_oldest_job_seconds) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: A job is not finishing. Run `attachsvc jobs --state running`.
          runbook: docs/guides/runbook.md#a-job-is-slow

      - alert: AttachsvcLettersQuarantined
        expr: delta(max by (job) (attachsvc_quarantined_letters)[1h:1m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Device letters keep failing. Run `attachsvc quarantine list`.
          runbook: docs/guides/runbook.md#letters-are-quarantined

      - alert: AttachsvcPaused
        expr: max by (job) (attachsvc_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The service has been paused for an hour.
          runbook: docs/guides/runbook.md#the-service-is-paused

      - alert: AttachsvcInternalErrors
        expr: >-
          sum by (job) (increase(attachsvc_refusals_total{code="internal_error"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests fail with internal_error.
          runbook: docs/guides/runbook.md#requests-fail-with-internal_error
