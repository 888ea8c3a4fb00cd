"""Keeping a captioner busy with a bounded number of pairs, and retrying what is worth retrying."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

from pydantic import BaseModel

from tabcap import Captioner, Edit, InputError, ModelInfo, Result, ServiceError, SetupError, TabcapError
from tabcap.images import ImageSource
from tabcap.results import Notice
from tabcap_clients.jobs.pairs.pair import Pair

CONCURRENCY = 16
PATIENCE = 45.0  # seconds; a server restores a failed stage within 30
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 4.0

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Failure(BaseModel):
    """What stands in a batch for a pair that has no result."""

    format_version: int = 1
    id: str
    error: Notice


class Runner:
    """A captioner that retries, and the threads that call it. Leaving the `with` block abandons queued work."""

    def __init__(
        self,
        captioner: Captioner,
        concurrency: int = CONCURRENCY,
        patience: float = PATIENCE,
        on_retry: Callable[[], None] = lambda: None,
    ) -> None:
        self._captioner, self._patience, self._on_retry = captioner, patience, on_retry
        self._pool = ThreadPoolExecutor(concurrency, thread_name_prefix="tabcap-pair")
        # The extra places keep the threads fed while the oldest item is still awaited.
        self._window = 2 * concurrency
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)

    def info(self) -> ModelInfo:
        return self._captioner.info()

    def caption(self, before: ImageSource, after: ImageSource, *, edit: Edit | None = None, id: str = "") -> Result:
        give_up, pause = time.monotonic() + self._patience, FIRST_PAUSE
        while True:
            try:
                return self._captioner.caption(before, after, edit=edit, id=id)
            except ServiceError:
                # Jitter keeps requests that were refused together from coming back together.
                if time.monotonic() >= give_up or self._closing.wait(pause * random.uniform(0.5, 1)):
                    raise
            pause = min(2 * pause, LONGEST_PAUSE)
            self._on_retry()

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """Answers in the order of `items`, which are drawn only as fast as they are answered."""
        pending: deque[Future[Answer]] = deque()
        for item in items:
            pending.append(self._pool.submit(work, item))
            while pending and (len(pending) >= self._window or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def caption_pair(captioner: Captioner, pair: Pair) -> Result:
    """Like `captioner.caption`, with errors that name the manifest's row."""
    try:
        if pair.problem:
            raise pair.problem
        result = captioner.caption(pair.before, pair.after, edit=pair.edit)
    except InputError as error:
        if not pair.origin:
            raise
        hint = " (paths are relative to the manifest)" if error.code == "missing_image" else ""
        raise InputError(f"{pair.origin}: {error.message}{hint}", error.code) from error
    return result.model_copy(update={"id": pair.id, **({"columns": pair.columns} if pair.columns else {})})


def caption_pairs(
    captioner: Captioner,
    pairs: Iterable[Pair | tuple[ImageSource, ImageSource]],
    concurrency: int = CONCURRENCY,
    patience: float = PATIENCE,
) -> Iterator[Result | Failure]:
    """One answer for each pair, in order. A plain `(before, after)` gets its position as its id."""

    def answer(numbered: tuple[int, Pair | tuple[ImageSource, ImageSource]]) -> Result | Failure:
        number, pair = numbered
        id = pair.id if isinstance(pair, Pair) else str(number)
        try:
            return caption_pair(runner, pair) if isinstance(pair, Pair) else runner.caption(*pair, id=id)
        except SetupError:
            raise
        except TabcapError as error:
            return Failure(id=id, error=Notice(code=error.code, message=error.message))

    with Runner(captioner, concurrency, patience) as runner:
        yield from runner.map(answer, enumerate(pairs))
