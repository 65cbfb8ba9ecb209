groups:
  - name: drayman
    rules:
      - alert: DraymanDown
        expr: up{job="drayman"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "drayman does not answer"
          description: "Look at its log. A missing key or an unknown Host also fails a scrape."

      - alert: DraymanModelUnavailable
        expr: drayman_model_available == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A model cannot be loaded"
          description: "`drayman ps` says why."

      - alert: DraymanWorkerKeepsFailing
        expr: sum by (instance, model) (increase(drayman_worker_stops_total{reason!~"evicted|idle|unloaded|reconfigured|over_budget|shutting_down"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "A model's workers keep failing"
          description: "`drayman logs MODEL` has their last words."

      - alert: DraymanRequestsFail
        expr: |
          sum by (instance, model) (rate(drayman_requests_total{outcome="failed"}[5m]))
            / sum by (instance, model) (rate(drayman_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "More than 5% of a model's requests fail"
          description: "drayman_request_errors_total has the reasons."

      - alert: DraymanRequestsRefused
        expr: |
          sum by (instance, model) (rate(drayman_requests_total{outcome="refused"}[5m]))
            / sum by (instance, model) (rate(drayman_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 10% of a model's requests are refused"
          description: "drayman_request_errors_total has the reasons. For a full queue, add slots or replicas."

      - alert: DraymanDeadlinesMissed
        expr: |
          sum by (instance, model) (rate(drayman_deadlines_total{result="missed"}[15m]))
            / sum by (instance, model) (rate(drayman_deadlines_total{result!="refused"}[15m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 5% of admitted deadlines are missed"
          description: "The ETAs are too hopeful. Look for other load on the machine."

      - alert: DraymanInteractiveWaits
        expr: drayman_queue_oldest_seconds{class="interactive"} > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Interactive requests wait more than 30 s"
          description: "`drayman ps` says what they wait for."

      - alert: DraymanSwapsDominate
        expr: sum by (instance) (rate(drayman_load_seconds_sum[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than a quarter of the time goes to loading"
          description: "Raise the memory budget, use smaller models, or send bulk work as batch."

      - alert: DraymanJobsStuck
        expr: |
          drayman_jobs_open > 0
            unless on (instance, model) sum by (instance, model) (increase(drayman_requests_total{outcome="answered"}[10m])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Jobs are open, and their model has answered nothing for two hours"
          description: "`drayman jobs` says what they wait for."

      - alert: DraymanJobsFail
        expr: |
          sum by (instance) (rate(drayman_jobs_ended_total{status=~"error|expired"}[15m]))
            / sum by (instance) (rate(drayman_jobs_ended_total[15m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 5% of jobs fail or expire"
          description: "`drayman jobs` lists them, and a batch's error file has its lines."

      - alert: DraymanConfigurationRefused
        expr: drayman_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The changed configuration was refused"
          description: "The last good one is in force, but a restart would fail. `drayman check` says why."

      - alert: DraymanCertificateExpires
        expr: drayman_tls_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate expires within a week"
          description: "Replace its files. No restart is needed."
