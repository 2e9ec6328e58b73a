# The worker's settings, at their defaults:  acequia run PATH --config configs/worker.yaml
# Each is also a flag (--data-dir) and a variable (ACEQUIA_DATA_DIR), which override this file.
data_dir: acequia-data
api: 127.0.0.1:8083
broker: 127.0.0.1:9092
broker_set:
  num.partitions: 1
# advertise: kafka.example.com:9092
# broker_users_file: users.yaml
# broker_tls_cert: server.crt
# broker_tls_key: server.key
webhooks: 127.0.0.1:8084
once: false
budget_bytes: 32MiB
log_format: text
log_level: info
