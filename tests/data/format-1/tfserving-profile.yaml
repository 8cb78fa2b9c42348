# Measured on the embedded engine, not on the real server.
format: 1
settings:
  tensorflow_intra_op_parallelism: 0
  tensorflow_inter_op_parallelism: 0
  enable_batching: true
  max_batch_size: 30
  batch_timeout_micros: 5000
  num_batch_threads: 1
  TF_ENABLE_ONEDNN_OPTS: auto
  cpu_binding: pool
  memory_policy: default
  transparent_hugepage_mode: madvise
server:
  kind: tfserving
  model: demo:wide-deep
  model_name: wide-deep
  model_version: 1
  signature: serving_default
  max_rows: 1
  embedded: true
load:
  concurrency: 32
  batch_size: 1
  warmup: 500ms
  duration: 1.5s
objective: throughput
baseline:
  tensorflow_intra_op_parallelism: 0
  tensorflow_inter_op_parallelism: 0
  enable_batching: false
  TF_ENABLE_ONEDNN_OPTS: auto
  cpu_binding: pool
  memory_policy: default
  transparent_hugepage_mode: madvise
server_cpus: '0'
client_cpus: '1'
start_timeout: 120s
seed: 141479
host:
  shape:
    architecture: x86_64
    cpus: 2
    nodes: 1
    threads_per_core: 1
    page_bytes: 4096
    huge_page_bytes: 2097152
  name: vm
  kernel: 7.3.0-fc-v793
  cpu_model: AMD EPYC
evidence:
  confirmed: true
  engine: embedded
  embedded_engine: true
  study: tfserving-1225-164659
  date: '2026-12-25'
  verdict: gain
  gain:
    percent: 210.25
    low: 159.81
    high: 270.48
  pairs: 4
  notes:
  - Requests of more than 30 rows are refused. If clients send larger ones, study
    again with --max-rows.
