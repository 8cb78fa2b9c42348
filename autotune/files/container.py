"""How a server's container is set up: `server.container` in a study file or a profile."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from autotune import units
from autotune.files.fields import Bytes, Flag, Positive, Record, Text, absolute, one_of, within

ENGINES = ("docker", "podman")
IMAGE_NAME = r"[A-Za-z0-9][\w.:/@-]*"  # it is a word of a command line, and must be no option


def _like(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not like {example}")
        return text

    return AfterValidator(check)


Image = Annotated[str, _like(IMAGE_NAME, "tensorflow/serving:2.19.1")]
Inside = Annotated[Text, _like(r"/[^\n\r]*", "/models, a whole path in the container")]
Capability = Annotated[
    str, AfterValidator(lambda name: name.upper().removeprefix("CAP_")), _like(r"\w+", "IPC_LOCK")
]
Ulimit = Annotated[
    str, BeforeValidator(str), _like(r"(-1|\d+)(:(-1|\d+))?", "1024, 1024:4096 or -1")
]


class Mount(Record):
    source: Annotated[Text, AfterValidator(absolute)]  # on the host
    target: Inside
    read_only: Flag = False

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if not (parts := re.fullmatch(r"([^:]+):([^:]+)(?::(ro|rw))?", data)):
            raise ValueError("write a mount as HOST_PATH:PATH_INSIDE, with :ro to protect it")
        return {"source": parts[1], "target": parts[2], "read_only": parts[3] == "ro"}


class ContainerSpec(Record):
    """What is left out is as the image and the engine have it."""

    engine: Annotated[str, one_of(*ENGINES)] | None = None
    entrypoint: tuple[Text, ...] | None = None  # an empty list means none
    # The entry point starts TF Serving or Triton itself, and so gets the flags without the program.
    entrypoint_takes_flags: Flag = False
    workdir: Inside | None = None
    user: Annotated[str, _like(r"\w[\w.-]*(:\w[\w.-]*)?", "app or 1000:1000")] | None = None
    mounts: tuple[Mount, ...] = ()
    tmpfs: tuple[Inside, ...] = ()  # PATH or PATH:OPTIONS
    shm_size: Annotated[Bytes, Positive] | None = None
    ipc: Annotated[str, one_of("host")] | None = None
    ulimits: dict[Annotated[str, _like("[a-z]+", "memlock")], Ulimit] = Field(default_factory=dict)
    cap_add: tuple[Capability, ...] = ()
    cap_drop: tuple[Capability, ...] = ()
    security_opt: tuple[Text, ...] = ()
    cpus: Annotated[float, within(units.parse_number, 0.01, 10**6)] | None = None  # the quota
    memory: Annotated[Bytes, Positive] | None = None
    # For the trials of a command that listens on loopback only.
    network: Annotated[str, one_of("host")] | None = None
