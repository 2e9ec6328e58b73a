# The worker's settings, at their defaults:  acequia run PATH --config configs/worker.yaml
# Each is also a flag (--data-dir) and a variable (ACEQUIA_DATA_DIR), which override this file.
data_dir: acequia-data
api: 127.0.0.1:8083
broker: 127.0.0.1:9092
webhooks: 127.0.0.1:8084
once: false
budget_bytes: 32MiB
log_format: text
log_level: info
