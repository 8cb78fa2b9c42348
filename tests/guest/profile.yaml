format: 1
settings:
  kernel.sched_migration_cost_ns: -1
  kernel.sched_nr_migrate: 8
  kernel.sched_base_slice_ns: 5000000
  kernel.numa_balancing: 0
  transparent_hugepage_mode: madvise
  transparent_hugepage_defrag: defer+madvise
server:
  kind: command
  protocol: http
  command: [touch, /run/profile-server-ran, "/run/port-{port}"]
