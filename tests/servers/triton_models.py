"""Small Triton model folders."""

from onnx import TensorProto, helper, save

TENSORS = """\
input [ { name: "x" data_type: TYPE_FP32 dims: [ -1 ] } ]
output [ { name: "y" data_type: TYPE_FP32 dims: [ -1 ] } ]
"""
ONNX = 'platform: "onnxruntime_onnx"\n' + TENSORS
PYTHON = 'backend: "python"\n' + TENSORS
ECHO = """\
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        return [triton.InferenceResponse([self.answer(each.inputs()[0])]) for each in requests]

    def answer(self, x):
        return triton.Tensor("y", x.as_numpy())
"""
CALLER = ECHO.replace(
    'triton.Tensor("y", x.as_numpy())',
    'triton.InferenceRequest(model_name="negate", requested_output_names=["y"], inputs=[x])'
    ".exec().output_tensors()[0]",
)


def write_onnx(path, op="Neg", kind=TensorProto.FLOAT, shape=("rows", "length")):
    x, y = (helper.make_tensor_value_info(name, kind, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node(op, ["x"], ["y"])], "small", [x], [y])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def model(path, config, file="model.onnx", code=ECHO, version=1, **onnx):
    """`y` is `-x` from an ONNX model, and `x` from a Python one."""
    folder = path / str(version)
    folder.mkdir(parents=True)
    if file == "model.onnx":
        write_onnx(folder / file, **onnx)
    elif file:
        (folder / file).write_text(code)
    if config is not None:
        (path / "config.pbtxt").write_bytes(config.encode())
    return path


def ensemble(repository, limit=4):
    """The model `chain`: `echo`, then `negate`."""
    model(repository / "echo", PYTHON + "max_batch_size: 8\n", "model.py")
    model(repository / "negate", ONNX + "max_batch_size: 16\ninstance_group { count: 1 }\n")
    steps = ", ".join(
        f'{{ model_name: "{name}" model_version: -1 input_map {{ key: "x" value: "{source}" }} '
        f'output_map {{ key: "y" value: "{sink}" }} }}'
        for name, source, sink in (("echo", "x", "between"), ("negate", "between", "y"))
    )
    config = f'platform: "ensemble"\nmax_batch_size: {limit}\n{TENSORS}'
    return model(
        repository / "chain", f"{config}ensemble_scheduling {{ step [ {steps} ] }}\n", None
    )


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
