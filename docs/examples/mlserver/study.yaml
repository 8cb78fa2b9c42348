# MLServer, as an example of `kind: command`. docs/guides/command-servers.md says how to install it.
#   autotune study --config docs/examples/mlserver/study.yaml
server:
  kind: command
  command: [mlserver, start, .]      # it runs in this file's folder
  env:
    MLSERVER_HOST: 127.0.0.1
    MLSERVER_HTTP_PORT: "{port}"
    MLSERVER_GRPC_PORT: 0            # any free port; the study does not use it
    MLSERVER_METRICS_ENDPOINT: ""
    MLSERVER_DEBUG: false
    MLSERVER_PARALLEL_WORKERS: "{workers}"
    MLSERVER_MODEL_MAX_BATCH_SIZE: "{batch}"
    MLSERVER_MODEL_MAX_BATCH_TIME: 0.005
  protocol: kserve-http
  model_name: ranker
tune: [server]
space:
  workers: [0, 1, 2]
  batch: [0, 8, 16]
baseline: {workers: 1, batch: 0}     # MLServer's defaults
load: {concurrency: 16, batch_size: 1}
trials: 6
