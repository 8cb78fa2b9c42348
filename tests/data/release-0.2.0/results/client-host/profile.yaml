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
  - /srv/toy/remote/server.py
  - --host
  - 127.0.0.1
  - --port
  - '{port}'
  - --workers
  - '{workers}'
  - --tls
  - /srv/toy/server.pem
  - /srv/toy/ca.pem
  directory: /srv/toy
  protocol: http
  tls:
    cacert: /srv/toy/ca.pem
    cert: /srv/toy/client.pem
load:
  request_rate: 200.0
  burst: 2
  input_data: /srv/toy/bodies.jsonl
  keep_connections: true
  warmup: 0s
  duration: 200ms
objective: p99
baseline:
  workers: 1
  cpu_binding: pool
  memory_policy: default
  kernel.sched_migration_cost_ns: 500000
  kernel.sched_nr_migrate: 32
  kernel.sched_child_runs_first: 0
  transparent_hugepage_mode: always
server_cpus: 0-1
client_host: loadgen
start_timeout: 120s
seed: 807041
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
  study: client-host
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 200.0
    low: 198.64
    high: 201.37
  score: 400.0
  pairs: 4
  notes:
  - 'In 8 of 8 runs: Other processes used 82% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  - 'In 1 of 8 runs: The hypervisor took 9% of the server''s CPU time. Measure on
    a host with cores of its own.'
  - 'In 6 of 8 runs: 29% of the requests left over 5ms late, which their latency includes:
    the client lacked CPU, or had too many in flight.'
  model_fingerprint: 5affe7f97fa017e0
  files:
    /srv/toy/remote/server.py: 94ad76c89165 5c81303af799
    ca.pem: 350a4fe883d5 3ee8a18bfa69
    server.pem: e53d6faa9456 d1fd95bf7162
  loopback_only: true
