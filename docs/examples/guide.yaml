# The tuning guide's ranges, on its Wide & Deep load:
#   sudo .venv/bin/autotune study --config docs/examples/guide.yaml
# Add --model, -b and --concurrency for your own model. A knob that this kernel lacks is named
# once and skipped. With two NUMA nodes the server gets node 0 and the client node 1, as there.
server:
  kind: tfserving
  model: demo:wide-deep
load: {concurrency: 48, batch_size: 64}
space:
  tensorflow_intra_op_parallelism: {low: 0, high: 128, log: true}
  max_batch_size: {low: 32, high: 1024, log: true}  # never below a request's rows
  kernel.sched_cluster: [0, 1]
  kernel.sched_migration_cost_ns: {low: 100000, high: 5000000, log: true}
  kernel.sched_nr_migrate: {low: 1, high: 128, log: true}
  kernel.sched_child_runs_first: [0, 1]
  transparent_hugepage_mode: [madvise, never, always]
time_budget: 1h
