"""Keeping a captioner busy with a bounded number of pairs, and retrying what is worth retrying."""

import random
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Self, TypeVar, Unpack

from pydantic import BaseModel

from tabcap import Captioner, InputError, ModelInfo, Result, ServiceError, SetupError, TabcapError
from tabcap.captioner import RequestOptions
from tabcap.images import ImageSource
from tabcap.results import Notice
from tabcap_clients.jobs.pairs.pair import ListedPair

CONCURRENCY = 16
PATIENCE = 45.0  # seconds; a server restores a failed stage within 30
LAST_DRAW = 2.0  # seconds for an item that is being read to finish, before its files are closed under it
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
        self._feeders: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)
        for feeder in self._feeders:
            feeder.join(LAST_DRAW)

    def info(self) -> ModelInfo:
        return self._captioner.info()

    def caption(
        self, before: ImageSource, after: ImageSource, *, id: str = "", **options: Unpack[RequestOptions]
    ) -> Result:
        give_up, pause = time.monotonic() + self._patience, FIRST_PAUSE
        while True:
            try:
                return self._captioner.caption(before, after, id=id, **options)
            except ServiceError:
                # Jitter keeps requests that were refused together from coming back together.
                if time.monotonic() >= give_up or self._closing.wait(pause * random.uniform(0.5, 1)):
                    raise
            pause = min(2 * pause, LONGEST_PAUSE)
            self._on_retry()

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Generator[Answer, None, None]:
        """Answers in the order of `items`, each as soon as it is known.

        Items are drawn only as fast as they are answered, and on another thread, since a live camera makes its reader
        wait. An error in drawing one is raised after the answers before it.
        """
        pending: SimpleQueue[Future[Answer] | BaseException | None] = SimpleQueue()
        room, abandoned = threading.Semaphore(self._window - 1), threading.Event()

        def feed() -> None:
            try:
                for item in items:
                    pending.put(self._pool.submit(work, item))
                    room.acquire()
                    if abandoned.is_set():
                        break
                pending.put(None)
            except BaseException as error:
                pending.put(error)

        self._feeders.append(feeder := threading.Thread(target=feed, name="tabcap-feeder", daemon=True))
        feeder.start()
        try:
            while (answer := pending.get()) is not None:
                if isinstance(answer, BaseException):
                    raise answer
                yield answer.result()
                room.release()
        finally:
            abandoned.set()
            room.release()


def caption_pair(captioner: Captioner, pair: ListedPair, **options: Unpack[RequestOptions]) -> Result:
    """Like `captioner.caption`, with errors that name the manifest's row."""
    try:
        if pair.problem:
            raise pair.problem
        if pair.edit:
            options["edit"] = pair.edit
        result = captioner.caption(pair.before, pair.after, **options)
    except InputError as error:
        if not pair.origin:
            raise
        hint = " (paths are relative to the manifest)" if error.code == "missing_image" else ""
        raise InputError(f"{pair.origin}: {error.message}{hint}", error.code) from error
    return result.model_copy(update={"id": pair.id, **({"columns": pair.columns} if pair.columns else {})})


def caption_pairs(
    captioner: Captioner,
    pairs: Iterable[ListedPair | tuple[ImageSource, ImageSource]],
    concurrency: int = CONCURRENCY,
    patience: float = PATIENCE,
    **options: Unpack[RequestOptions],
) -> Iterator[Result | Failure]:
    """One answer for each pair, in order. A plain `(before, after)` gets its position as its id."""

    def answer(numbered: tuple[int, ListedPair | tuple[ImageSource, ImageSource]]) -> Result | Failure:
        number, pair = numbered
        id = pair.id if isinstance(pair, ListedPair) else str(number)
        try:
            if isinstance(pair, ListedPair):
                return caption_pair(runner, pair, **options)
            return runner.caption(*pair, id=id, **options)
        except SetupError:
            raise
        except TabcapError as error:
            return Failure(id=id, error=Notice(code=error.code, message=error.message))

    with Runner(captioner, concurrency, patience) as runner:
        yield from runner.map(answer, enumerate(pairs))
