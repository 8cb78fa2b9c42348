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
  - /srv/toy/mix/routes_server.py
  - --port
  - '{port}'
  - --workers
  - '{workers}'
  directory: /srv/toy
  protocol: http
load:
  concurrency: 20
  warmup: 0s
  duration: 200ms
  mix:
  - name: search
    weight: 4.0
    path: /search
    input_data: /srv/toy/search.jsonl
    slo:
      p50: 5s
  - name: rare
    path: /rare
    input_data: /srv/toy/rare.jsonl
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
seed: 191768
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
  study: mix
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 200.0
    low: 198.64
    high: 201.37
  pairs: 4
  notes:
  - 'In 8 of 8 runs: Other processes used 69% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  model_fingerprint: 413757dfbbcf1a68
  files:
    /srv/toy/mix/routes_server.py: 4edcbb969111 fa06f2e0ed45
  loopback_only: true
