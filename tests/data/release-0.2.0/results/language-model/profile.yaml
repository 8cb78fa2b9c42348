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
  - /srv/toy/llm_server.py
  - --port
  - '{port}'
  - --slots
  - '{workers}'
  - --ttft
  - '0.005'
  directory: /srv/toy
  protocol: openai-chat
load:
  concurrency: 4
  prompt_tokens: 4
  output_tokens: 4
  warmup: 0s
  duration: 100ms
objective: tokens
slo:
  ttft.p50: 5s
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
start_timeout: 600s
seed: 655600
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
  study: language-model
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 200.0
    low: 198.64
    high: 201.37
  pairs: 4
  notes:
  - 'In 8 of 8 runs: Other processes used 75% of the server''s CPUs. Stop them, or
    keep the server away from them with --server-cpus.'
  - 'In 2 of 8 runs: The hypervisor took 8% of the server''s CPU time. Measure on
    a host with cores of its own.'
  model_fingerprint: 58e53da56ed47464
  files:
    /srv/toy/llm_server.py: 3aac9a196444 dfb6ced34549
  loopback_only: true
