"""Protobuf text files as people write them: Triton's, DeepStream's and TF Serving's."""
