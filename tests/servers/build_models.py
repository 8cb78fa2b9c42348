"""Builds the models that the engine's tests serve, with one import of TensorFlow."""

import sys
from pathlib import Path

import tensorflow as tf

from autotune.workloads import ranking

folder = Path(sys.argv[1])
for name in ("dssm", "dffm"):
    ranking.save(ranking.MODELS[name], str(folder / name / "1"))

module = tf.Module()
module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7.0]), -1.0)


@tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, "tokens")], autograph=False)
def seq(tokens):
    rows = tf.shape(tokens)[0]
    return {"echo": tokens, "batch_rows": tf.fill([rows], rows)}


@tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")], autograph=False)
def text(text):
    return {"echo": text, "score": module.table.lookup(text)}


tf.saved_model.save(module, str(folder / "mixed" / "1"), {"serving_default": seq, "text": text})

# TensorFlow 1's flat graph with reference variables, as Estimators export it.
v1 = tf.compat.v1
with tf.Graph().as_default(), v1.Session() as session:
    x = v1.placeholder(tf.float32, [None, 1])
    y = x * v1.Variable(3.0, use_resource=False)
    session.run(v1.global_variables_initializer())
    v1.saved_model.simple_save(session, str(folder / "old" / "00000012"), {"x": x}, {"y": y})
