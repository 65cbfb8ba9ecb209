# prometheus --config.file examples/monitoring/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: drayman # the alerts and the dashboard use this name
    static_configs:
      - targets: ["127.0.0.1:8090"] # each node of a fleet
    # With `keys`, give Prometheus one of its own. It needs no admin scope.
    # authorization:
    #   credentials_file: /etc/prometheus/drayman.key
    # With `tls`:
    # scheme: https
    # tls_config:
    #   ca_file: /etc/prometheus/drayman-ca.pem
