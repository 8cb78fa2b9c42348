"""Any HTTP server: a POST of the user's bodies."""

import json
import string
from urllib.parse import quote

import numpy as np

from autotune.load.protocols.protocol import Protocol
from autotune.load.tensors import Tensors, flattened


class PlainHttp(Protocol):
    def path(self) -> str:
        return "/" + quote((self.target.path or "").removeprefix("/"), safe=string.punctuation)

    def decode(self, reply: bytes) -> Tensors:
        try:
            return {name or "reply": part for name, part in flattened(json.loads(reply)).items()}
        except json.JSONDecodeError as error:
            # More after a whole value is a stream of them, and is taken as bytes.
            if (
                reply.lstrip().startswith((b'{"', b"{\n", b"[{", b"[["))
                and error.msg != "Extra data"
            ):
                raise ValueError(f"its JSON is cut short or damaged ({error})") from None
        except (ValueError, RecursionError):
            pass
        return {"reply": np.frombuffer(reply, np.uint8)}
