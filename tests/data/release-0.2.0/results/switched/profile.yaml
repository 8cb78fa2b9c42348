# The host was a tree of plain files, so its kernel knobs cannot have had an effect.
format: 1
settings:
  workers: 4
  cpu_binding: pool
  memory_policy: default
  sched_policy: batch
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
  kernel.numa_balancing: 1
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
  - --reply-ms
  - '20'
  - --under-batch
  - '2'
  directory: /srv/toy
  protocol: http
load:
  concurrency: 4
  input_data: /srv/toy/bodies.jsonl
  warmup: 0s
  duration: 200ms
objective: throughput
baseline:
  workers: 4
  cpu_binding: pool
  memory_policy: default
  sched_policy: other
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
  kernel.numa_balancing: 1
server_cpus: '0'
client_cpus: '1'
start_timeout: 120s
seed: 560071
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
  study: switched
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 55.43
    low: 39.23
    high: 73.51
  pairs: 4
  notes:
  - 'In 4 of 4 runs: Other processes used 85% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  model_fingerprint: fa2eeef3aa9f5cbe
  files:
    /srv/toy/toy_server.py: 2fbbcce3ed9f 4494d9ade84c
  loopback_only: true
  plain_files: true
