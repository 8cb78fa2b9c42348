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
  - --slots
  - '4'
  - --reply-ms
  - '20'
  directory: /srv/toy
  protocol: http
load:
  concurrency: 4
  input_data: /srv/toy/bodies.jsonl
  warmup: 0s
  duration: 200ms
objective: max-rate
slo:
  p50: 200ms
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
seed: 489836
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
  study: max-rate
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 200.0
    low: 198.64
    high: 201.37
  score: 400.0
  pairs: 4
  notes:
  - 'In 8 of 8 runs: Other processes used 92% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  - 'In 2 of 8 runs: 6% of the requests left over 5ms late, which their latency includes:
    the client lacked CPU, or had too many in flight.'
  model_fingerprint: 502702258e56f113
  files:
    /srv/toy/toy_server.py: 2fbbcce3ed9f 4494d9ade84c
  loopback_only: true
