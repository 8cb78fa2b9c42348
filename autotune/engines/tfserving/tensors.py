"""Between TensorProto messages and the runtime's tensors."""

import ctypes
import math
from typing import Any

from grpc import StatusCode

from autotune.engines.tfserving.c_api import Buffer, checked, tf
from autotune.engines.tfserving.status import Failure
from autotune.load.protocols.tf_protos import types_pb2

STRING_BYTES = 24  # the size of a TF_TString
# The message's field for each type, and the `struct` code of its elements.
_FIELDS = {
    types_pb2.DT_FLOAT: ("float_val", "f"),
    types_pb2.DT_DOUBLE: ("double_val", "d"),
    types_pb2.DT_HALF: ("half_val", "H"),
    types_pb2.DT_BFLOAT16: ("half_val", "H"),
    types_pb2.DT_BOOL: ("bool_val", "?"),
    types_pb2.DT_INT8: ("int_val", "b"),
    types_pb2.DT_INT16: ("int_val", "h"),
    types_pb2.DT_INT32: ("int_val", "i"),
    types_pb2.DT_INT64: ("int64_val", "q"),
    types_pb2.DT_UINT8: ("int_val", "B"),
    types_pb2.DT_UINT16: ("int_val", "H"),
    types_pb2.DT_UINT32: ("uint32_val", "I"),
    types_pb2.DT_UINT64: ("uint64_val", "Q"),
    types_pb2.DT_COMPLEX64: ("scomplex_val", "f"),
    types_pb2.DT_COMPLEX128: ("dcomplex_val", "d"),
}


def from_proto(name: str, proto: Any) -> int:
    """Makes a tensor of a TensorProto. The caller deletes it."""
    content = proto.SerializeToString()
    buffer = Buffer(ctypes.cast(content, ctypes.c_void_p), len(content))
    tensor: int = tf.AllocateTensor(types_pb2.DT_FLOAT, None, 0, 4)
    try:
        checked(tf.TensorFromProto, ctypes.byref(buffer), tensor)
    except Failure:
        tf.DeleteTensor(tensor)
        raise Failure(f"tensor parsing error: {name}") from None
    return tensor


def fill_proto(proto: Any, tensor: int, as_content: bool) -> None:
    proto.dtype = tf.TensorType(tensor)
    shape = [tf.Dim(tensor, axis) for axis in range(tf.NumDims(tensor))]
    proto.tensor_shape.SetInParent()
    for size in shape:
        proto.tensor_shape.dim.add(size=size)
    data = tf.TensorData(tensor)
    if proto.dtype == types_pb2.DT_STRING:
        strings = (data + index * STRING_BYTES for index in range(math.prod(shape)))
        proto.string_val.extend(
            ctypes.string_at(tf.StringGetDataPointer(at), tf.StringGetSize(at)) for at in strings
        )
        return
    if proto.dtype not in _FIELDS:
        name = types_pb2.DataType.Name(proto.dtype)
        raise Failure(f"The embedded engine cannot return {name}.", StatusCode.UNIMPLEMENTED)
    content: Any = ctypes.string_at(data, tf.TensorByteSize(tensor))
    if as_content:
        proto.tensor_content = content
    else:
        field, code = _FIELDS[proto.dtype]
        view: Any = memoryview(content)
        getattr(proto, field).extend(view.cast(code).tolist())
