"""An error as TensorFlow and gRPC both number and name it."""

from grpc import StatusCode

CODES = {code.value[0]: code for code in StatusCode}


class Failure(Exception):
    def __init__(self, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(f"{code.name}: {message}")
        self.message = message
        self.code = code
