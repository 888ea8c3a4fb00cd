"""The status under which each error reaches a caller."""

from typing import NamedTuple

from grpc import StatusCode

from tabcap.errors import InputError, ServiceError, SetupError, TabcapError


class Status(NamedTuple):
    grpc: StatusCode
    http: int


_BY_CODE = {
    "bad_key": Status(StatusCode.UNAUTHENTICATED, 401),
    "forbidden": Status(StatusCode.PERMISSION_DENIED, 403),
    "not_found": Status(StatusCode.NOT_FOUND, 404),
}
_BY_KIND = {
    InputError: Status(StatusCode.INVALID_ARGUMENT, 400),
    ServiceError: Status(StatusCode.UNAVAILABLE, 503),
    SetupError: Status(StatusCode.FAILED_PRECONDITION, 400),
    TabcapError: Status(StatusCode.INTERNAL, 500),
}


def status_of(error: TabcapError) -> Status:
    return _BY_CODE.get(error.code) or _BY_KIND[type(error)]
