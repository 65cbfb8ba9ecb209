# promtool test rules alerts_test.yml
# In each case all is well for ten minutes, and then it is not.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="drayman",instance="x"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: DraymanDown, eval_time: 10m}
      - alertname: DraymanDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, job: drayman, severity: critical}
            exp_annotations:
              summary: "drayman does not answer"
              description: "Look at its log. A missing key or an unknown Host also fails a scrape."

  - interval: 1m
    input_series:
      - {series: 'drayman_model_available{instance="x",model="a"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: DraymanModelUnavailable, eval_time: 10m}
      - alertname: DraymanModelUnavailable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, model: a, severity: warning}
            exp_annotations:
              summary: "A model cannot be loaded"
              description: "`drayman ps` says why."

  - interval: 1m
    input_series:
      - {series: 'drayman_worker_stops_total{instance="x",model="a",reason="worker_exited"}', values: 0x10 1+1x30}
      - {series: 'drayman_worker_stops_total{instance="x",model="a",reason="evicted"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: DraymanWorkerKeepsFailing, eval_time: 10m}
      - alertname: DraymanWorkerKeepsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, model: a, severity: warning}
            exp_annotations:
              summary: "A model's workers keep failing"
              description: "`drayman logs MODEL` has their last words."

  - interval: 1m
    input_series:
      - {series: 'drayman_requests_total{instance="x",model="a",outcome="failed"}', values: 0x10 1+1x30}
      - {series: 'drayman_requests_total{instance="x",model="a",outcome="answered"}', values: 0+9x40}
    alert_rule_test:
      - {alertname: DraymanRequestsFail, eval_time: 10m}
      - alertname: DraymanRequestsFail
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, model: a, severity: critical}
            exp_annotations:
              summary: "More than 5% of a model's requests fail"
              description: "drayman_request_errors_total has the reasons."

  - interval: 1m
    input_series:
      - {series: 'drayman_requests_total{instance="x",model="a",outcome="refused"}', values: 0x10 5+5x30}
      - {series: 'drayman_requests_total{instance="x",model="a",outcome="answered"}', values: 0+9x40}
    alert_rule_test:
      - {alertname: DraymanRequestsRefused, eval_time: 10m}
      - alertname: DraymanRequestsRefused
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, model: a, severity: warning}
            exp_annotations:
              summary: "More than 10% of a model's requests are refused"
              description: "drayman_request_errors_total has the reasons. For a full queue, add slots or replicas."

  - interval: 1m
    input_series:
      - {series: 'drayman_deadlines_total{instance="x",model="a",result="missed"}', values: 0x10 3+3x30}
      - {series: 'drayman_deadlines_total{instance="x",model="a",result="met"}', values: 0+9x40}
      - {series: 'drayman_deadlines_total{instance="x",model="a",result="refused"}', values: 0+900x40}
    alert_rule_test:
      - {alertname: DraymanDeadlinesMissed, eval_time: 10m}
      - alertname: DraymanDeadlinesMissed
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, model: a, severity: warning}
            exp_annotations:
              summary: "More than 5% of admitted deadlines are missed"
              description: "The ETAs are too hopeful. Look for other load on the machine."

  - interval: 1m
    input_series:
      - {series: 'drayman_queue_oldest_seconds{instance="x",model="a",class="interactive"}', values: 1x10 45x30}
      - {series: 'drayman_queue_oldest_seconds{instance="x",model="a",class="batch"}', values: 500x40}
    alert_rule_test:
      - {alertname: DraymanInteractiveWaits, eval_time: 10m}
      - alertname: DraymanInteractiveWaits
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, model: a, class: interactive, severity: warning}
            exp_annotations:
              summary: "Interactive requests wait more than 30 s"
              description: "`drayman ps` says what they wait for."

  - interval: 1m
    input_series:
      - {series: 'drayman_load_seconds_sum{instance="x",model="a"}', values: 0+1x10 40+30x30}
    alert_rule_test:
      - {alertname: DraymanSwapsDominate, eval_time: 10m}
      - alertname: DraymanSwapsDominate
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, severity: warning}
            exp_annotations:
              summary: "More than a quarter of the time goes to loading"
              description: "Raise the memory budget, use smaller models, or send bulk work as batch."

  - interval: 1m
    input_series:
      - {series: 'drayman_jobs_open{instance="x",model="a"}', values: 5x200}
      - {series: 'drayman_jobs_open{instance="x",model="b"}', values: 5x200}
      - {series: 'drayman_requests_total{instance="x",model="a",outcome="answered"}', values: 0+1x10 10x190}
      - {series: 'drayman_requests_total{instance="x",model="b",outcome="answered"}', values: 0+1x200}
    alert_rule_test:
      - {alertname: DraymanJobsStuck, eval_time: 10m}
      - alertname: DraymanJobsStuck
        eval_time: 3h
        exp_alerts:
          - exp_labels: {instance: x, model: a, severity: warning}
            exp_annotations:
              summary: "Jobs are open, and their model has answered nothing for two hours"
              description: "`drayman jobs` says what they wait for."

  - interval: 1m
    input_series:
      - {series: 'drayman_config_last_reload_successful{instance="x"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: DraymanConfigurationRefused, eval_time: 10m}
      - alertname: DraymanConfigurationRefused
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, severity: warning}
            exp_annotations:
              summary: "The changed configuration was refused"
              description: "The last good one is in force, but a restart would fail. `drayman check` says why."

  - interval: 1m
    input_series:
      - {series: 'drayman_tls_expiry_timestamp_seconds{instance="x"}', values: 606000x40}
    alert_rule_test:
      - {alertname: DraymanCertificateExpires, eval_time: 10m}
      - alertname: DraymanCertificateExpires
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, severity: warning}
            exp_annotations:
              summary: "The TLS certificate expires within a week"
              description: "Replace its files. No restart is needed."

  - interval: 1m
    input_series:
      - {series: 'drayman_jobs_ended_total{instance="x",status="error"}', values: 0x10 1+1x30}
      - {series: 'drayman_jobs_ended_total{instance="x",status="done"}', values: 0+5x40}
    alert_rule_test:
      - {alertname: DraymanJobsFail, eval_time: 10m}
      - alertname: DraymanJobsFail
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: x, severity: warning}
            exp_annotations:
              summary: "More than 5% of jobs fail or expire"
              description: "`drayman jobs` lists them, and a batch's error file has its lines."
