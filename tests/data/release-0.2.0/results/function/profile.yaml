format: 1
settings:
  replicas: 1
  openmp_threads: 0
  blas_threads: 0
  workers: 4
  cpu_binding: pool
  memory_policy: default
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
server:
  kind: python
  max_rows: 1
  entry: mine:load
  python: /usr/bin/python3
  directory: /srv/toy
load:
  input_data: /srv/toy/requests.jsonl
  warmup: 0s
  duration: 100ms
objective: throughput
baseline:
  replicas: 1
  openmp_threads: 0
  blas_threads: 0
  workers: 1
  cpu_binding: pool
  memory_policy: default
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
server_cpus: 0-1
start_timeout: 120s
seed: 1
host:
  shape:
    architecture: x86_64
    cpus: 4
    nodes: 2
    threads_per_core: 1
    page_bytes: 4096
    huge_page_bytes: 2097152
  name: toy
  kernel: 6.1.0-59-amd64
  cpu_model: AMD EPYC
evidence:
  confirmed: true
  engine: python
  study: function
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 200.0
    low: 198.64
    high: 201.37
  pairs: 4
  notes:
  - 'In 8 of 8 runs: Other processes used 60% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  model_fingerprint: 1d078733102a413f
  files:
    mine.py: c7035e3bde70 e360d6420745
    the package keras: a7c8371a5a7b
    the package numpy: 4b0379678f66
    the package onnxruntime: f3cb303df0da
    the package scikit_learn: b6150cfd6071
    the package scipy: 186b9585c786
    the package tensorflow: 03039b425d0d
