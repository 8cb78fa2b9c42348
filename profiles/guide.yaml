# Not measured on your host. This is the advice of a vendor's tuning guide for ranking models
# on TF Serving, found on a large Arm server. `autotune study` finds what is true on yours.
format: 1
description: The tuning guide's advice. Not measured on your host.
settings:
  transparent_hugepage_mode: always
  # The guide binds the server to node 0 and gives it one intra-op thread for each of its cores.
  # 0 is that number on any host: TensorFlow counts the CPUs that the server is bound to.
  cpu_binding: node0
  tensorflow_intra_op_parallelism: 0
