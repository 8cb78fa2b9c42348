format: 1
settings:
  sched_policy: batch
  sched_slice_ns: 0
objective: latency
baseline:
  sched_policy: other
  sched_slice_ns: 0
seed: 786547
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
  engine: live_server.py
  study: attached
  date: '2026-12-31'
  verdict: gain
  gain:
    percent: 233.33
    low: 231.39
    high: 235.29
  pairs: 4
  notes:
  - The latency is the server's own count, which leaves out any wait before it reads
    a request. Check your clients' latency once the profile is applied.
  - This rests on one start of the server. An effect that is clear on one start can
    vanish on the next, so attach again after a restart.
