"""What each of Triton's backends does, as its source has it. The manual shows the same table.

A source is a repository of github.com/triton-inference-server, a commit, and files. What all
backends share is in core 73aad7c: src/model_config_utils.cc has the file names, the default counts
and KIND_AUTO, and src/dynamic_batch_scheduler.cc has the batcher.
"""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

ONNX = "onnxruntime"
PADDING = "ENABLE_BATCH_PADDING"
STREAMS = "NUM_STREAMS"


class Completes(Enum):
    """When it fills in a config: tensors, a batch limit, and a batcher if the limit is above 1."""

    NEVER = "Never"
    IF_TENSORS_ARE_MISSING = "If it lacks inputs or outputs"
    ALWAYS = "Always"
    BY_ITS_CODE = "As the model's code says"


class Batch(Enum):
    """The rows that one run of the model may have."""

    UP_TO_THE_LIMIT = "Up to the limit"
    UP_TO_THE_PLAN = "Up to the limit, which the plan bounds"
    EXACTLY_THE_LIMIT = "Exactly the limit, unless padded"


class Devices(Enum):
    """Where its instances run. KIND_AUTO is the GPUs wherever there are any, even if it fails."""

    BOTH = "GPU, CPU or both"
    GPU = "GPU"
    CPU = "CPU"  # and so is the group that a config with none is given
    AS_CONFIGURED = "The kinds that its config uses"  # only its own code knows where it can run


class Scope(Enum):
    """Whose threads a count is of."""

    INSTANCE = "each instance"
    MODEL = "the model"
    PROCESS = "the process"


@dataclass(frozen=True)
class Threads:
    """A parameter that counts threads."""

    name: str
    scope: Scope
    within_an_operation: bool = True
    set_once: bool = False  # the first model to load sets it for every other
    default: int = 0  # 0 leaves it to the runtime
    # Left at 0, the runtime counts the machine's cores, whichever CPUs the server is bound to.
    counts_the_machine: bool = False
    only_with: str | None = None  # a parameter that must be 1


@dataclass(frozen=True)
class Backend:
    """One row of the table. The defaults are what may be assumed of a backend that is not in it."""

    title: str = ""
    source: str = ""
    files: tuple[str, ...] = ()  # any one will do, unless default_model_filename names another
    has_files_for_gpus: bool = False  # a GPU instance takes the one in cc_model_filenames
    needs_config: bool = False
    completes: Completes = Completes.NEVER
    completes_listed_tensors: bool = False  # the others add only a side that is missing whole
    batch: Batch = Batch.UP_TO_THE_LIMIT
    devices: Devices = Devices.AS_CONFIGURED
    cpu_instances: int = 1  # in a group with no count
    has_profiles: bool = False
    threads: tuple[Threads, ...] = ()
    threads_since: str = ""  # the first release that reads them, unless this one is known to
    ignored_threads: tuple[Threads, ...] = ()  # which other models of the same backend do read
    parameters: tuple[str, ...] = ()  # beside those of its threads

    def completes_config(self, config: Any) -> bool:
        """Returns whether it may add to this config, while Triton's completion is on."""
        if self.completes is Completes.IF_TENSORS_ARE_MISSING:
            return not (config.input and config.output)
        return self.completes is not Completes.NEVER


_SAVED_MODEL = Backend(
    "TensorFlow SavedModel",
    # The pools are in TensorFlow itself: tensorflow/core/common_runtime/local_device.cc.
    "tensorflow_backend c13c2d1 src/tensorflow.cc",
    files=("model.savedmodel",),
    has_files_for_gpus=True,
    completes=Completes.ALWAYS,
    completes_listed_tensors=True,
    devices=Devices.BOTH,
    cpu_instances=2,
    threads=(
        Threads("TF_NUM_INTRA_THREADS", Scope.PROCESS, set_once=True),
        Threads("TF_NUM_INTER_THREADS", Scope.PROCESS, within_an_operation=False, set_once=True),
    ),
    parameters=("TF_USE_PER_SESSION_THREADS", "MAX_SESSION_SHARE_COUNT"),
)
_TORCHSCRIPT = Backend(
    "PyTorch TorchScript",
    "pytorch_backend 266fd38 src/pt/model_state.cc",
    files=("model.pt",),
    has_files_for_gpus=True,
    needs_config=True,
    devices=Devices.BOTH,
    threads=(
        # OpenMP gives each calling thread a team of this size.
        Threads("INTRA_OP_THREAD_COUNT", Scope.INSTANCE, set_once=True),
        Threads("INTER_OP_THREAD_COUNT", Scope.PROCESS, within_an_operation=False, set_once=True),
    ),
    threads_since="24.05",
)

# By the backend's name. After a slash comes the form of model, where that changes what it does.
BACKENDS = {
    ONNX: Backend(
        "ONNX Runtime",
        "onnxruntime_backend 00fd3e8 src/onnxruntime.cc",
        files=("model.onnx",),
        has_files_for_gpus=True,
        completes=Completes.IF_TENSORS_ARE_MISSING,
        devices=Devices.BOTH,
        cpu_instances=2,
        threads=(
            Threads("intra_op_thread_count", Scope.INSTANCE, counts_the_machine=True),
            Threads(
                "inter_op_thread_count",
                Scope.INSTANCE,
                within_an_operation=False,
                counts_the_machine=True,
                only_with="execution_mode",
            ),
        ),
        parameters=(
            "execution_mode",
            "enable_mem_arena",
            "enable_mem_pattern",
            "memory.enable_memory_arena_shrinkage",
        ),
    ),
    "tensorrt": Backend(
        "TensorRT",
        "tensorrt_backend e2ef6d7 src/model_state.cc",
        files=("model.plan",),
        has_files_for_gpus=True,
        completes=Completes.ALWAYS,
        completes_listed_tensors=True,
        batch=Batch.UP_TO_THE_PLAN,
        devices=Devices.GPU,
        has_profiles=True,
    ),
    "tensorflow": _SAVED_MODEL,
    "tensorflow/graphdef": replace(
        _SAVED_MODEL,
        title="TensorFlow GraphDef",
        files=("model.graphdef",),
        needs_config=True,
        completes=Completes.NEVER,
        completes_listed_tensors=False,
    ),
    "pytorch": _TORCHSCRIPT,
    "pytorch/aoti": replace(
        _TORCHSCRIPT,
        title="PyTorch AOTInductor",
        source="pytorch_backend 266fd38 src/pt2/model_state.cc",
        files=("model.pt2",),
        threads_since="",
    ),
    "pytorch/python": Backend(
        "PyTorch in Python",
        "pytorch_backend 266fd38 src/model.py",
        files=("model.py", "model.pt"),
        needs_config=True,
        devices=Devices.BOTH,
        threads=(
            Threads("NUM_THREADS", Scope.INSTANCE, default=1),
            Threads("NUM_INTEROP_THREADS", Scope.INSTANCE, within_an_operation=False, default=1),
        ),
        ignored_threads=_TORCHSCRIPT.threads,
    ),
    "openvino": Backend(
        "OpenVINO",
        "openvino_backend db19304 src/openvino.cc",
        files=("model.xml",),
        completes=Completes.ALWAYS,  # with a batcher only if the model's layouts name the batch
        batch=Batch.EXACTLY_THE_LIMIT,
        devices=Devices.CPU,
        threads=(Threads("INFERENCE_NUM_THREADS", Scope.MODEL),),
        parameters=(STREAMS, "PERFORMANCE_HINT", PADDING),
    ),
    "python": Backend(
        "Python",
        "python_backend f9088ff src/pb_stub.cc",
        files=("model.py",),
        completes=Completes.BY_ITS_CODE,
        parameters=("EXECUTION_ENV_PATH", "FORCE_CPU_ONLY_INPUT_TENSORS"),
    ),
}
NAMES = tuple(name for name in BACKENDS if "/" not in name)
PLATFORMS = {
    "onnxruntime_onnx": ONNX,
    "tensorrt_plan": "tensorrt",
    "tensorflow_savedmodel": "tensorflow",
    "tensorflow_graphdef": "tensorflow",
    "pytorch_libtorch": "pytorch",
    "torch_aoti": "pytorch",
    "ensemble": "ensemble",
}
# The backend of a model that names none, in the order in which Triton looks.
GUESSES = {
    "model.savedmodel": "tensorflow",
    "model.graphdef": "tensorflow",
    "model.plan": "tensorrt",
    "model.onnx": ONNX,
    "model.xml": "openvino",
    "model.pt": "pytorch",
    "model.pt2": "pytorch",
    "model.py": "python",
}


def backend_named(name: str) -> Backend:
    """Returns the row for a backend's usual form of model."""
    return BACKENDS.get(name, Backend())


def backend_of(name: str, config: Any, file: str, release: str | None) -> Backend:
    """Returns the row for one model, under a `release` of Triton if that is known.

    `file` is the name in the config, or else the first of `GUESSES` that the model has.
    """
    platform = config.platform
    is_graph = platform == "tensorflow_graphdef" or (not platform and file == "model.graphdef")
    is_aoti = platform == "torch_aoti" or (not (platform or config.backend) and file == "model.pt2")
    row = backend_named(name)
    if name == "tensorflow" and is_graph:
        row = BACKENDS["tensorflow/graphdef"]
    elif name == "pytorch" and config.runtime == "model.py":
        row = BACKENDS["pytorch/python"]
    elif name == "pytorch" and is_aoti:
        row = BACKENDS["pytorch/aoti"]
    if release and release < row.threads_since:
        return replace(row, threads=(), ignored_threads=row.threads)
    return replace(row, threads_since="") if release else row


def takes_only_full_batches(backend: Backend, config: Any) -> bool:
    """Returns whether it fails a request whose rows are not the limit, and so merges none."""
    is_padded = PADDING in config.parameters and (
        config.parameters[PADDING].string_value.lower() == "yes"
    )
    return backend.batch is Batch.EXACTLY_THE_LIMIT and not is_padded
