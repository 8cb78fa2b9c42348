"""TF Serving's flags, files and gRPC API around TensorFlow's own runtime and batch scheduler."""
