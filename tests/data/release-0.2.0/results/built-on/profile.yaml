format: 1
settings:
  workers: 4
  cpu_binding: pool
  memory_policy: default
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
server:
  kind: command
  command:
  - /usr/bin/python3
  - -S
  - /srv/toy/toy_server.py
  - --port
  - '{port}'
  - --workers
  - '{workers}'
  directory: /srv/toy
  protocol: http
load:
  concurrency: 4
  input_data: /srv/toy/bodies.jsonl
  warmup: 0s
  duration: 200ms
objective: throughput
baseline:
  workers: 1
  cpu_binding: pool
  memory_policy: default
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
server_cpus: '0'
client_cpus: '1'
start_timeout: 120s
seed: 153894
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
  engine: command
  study: built-on
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 200.0
    low: 198.64
    high: 201.37
  score: 400.0
  pairs: 4
  notes:
  - 'In 8 of 8 runs: Other processes used 78% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  model_fingerprint: e9fd2755d5a4caaa
  files:
    /srv/toy/toy_server.py: 2fbbcce3ed9f 4494d9ade84c
  loopback_only: true
