"""What an ONNX file takes and gives, read without a runtime."""

from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from autotune.errors import BadInput
from autotune.load.tensors import TYPE_NAMES, Signature, TensorSpec, has_rows

if TYPE_CHECKING:
    from onnx import ValueInfoProto


def read_signature(path: Path) -> Signature:
    import onnx

    remedy = "Give an .onnx file. If it came from Git LFS, fetch it with `git lfs pull`."
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except DecodeError:
        raise BadInput(f"{path} is not an ONNX model.", remedy) from None
    if not graph.output:
        raise BadInput(f"{path} is not an ONNX model: it has no output.", remedy)
    weights = {each.name for each in graph.initializer}  # older exporters list them as inputs
    inputs = tuple(_spec(each) for each in graph.input if each.name not in weights)
    return Signature(inputs, tuple(map(_spec, graph.output)), has_rows(inputs))


def _spec(value: "ValueInfoProto") -> TensorSpec:
    import onnx

    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return TensorSpec(value.name, str(value.type.WhichOneof("value")), None)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    sizes = tuple(dim.dim_value if dim.dim_value > 0 else -1 for dim in tensor.shape.dim)
    shape = sizes if tensor.HasField("shape") else None
    return TensorSpec(value.name, TYPE_NAMES.get(dtype, str(dtype)), shape)
