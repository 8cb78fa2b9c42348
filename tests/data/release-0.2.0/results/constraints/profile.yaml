format: 1
settings:
  workers: 4
  share: 0.5
  wait: 0.0
  colour: 'off'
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
  - --say
  - '{share}'
  - --start-s
  - '{wait}'
  - '{colour?--colour}'
  - '{colour?}'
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
  share: 0.5
  wait: 0.0
  colour: red
  cpu_binding: pool
  memory_policy: default
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
server_cpus: '0'
client_cpus: '1'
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
  engine: command
  study: constraints
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 200.0
    low: 198.25
    high: 201.76
  pairs: 4
  notes:
  - 'In 8 of 8 runs: Other processes used 80% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  model_fingerprint: c498479a70cd1355
  files:
    /srv/toy/toy_server.py: 2fbbcce3ed9f 4494d9ade84c
  loopback_only: true
