"""Keeping one version served: starting Triton, changing version, and starting again after a fault."""

import asyncio
import logging

from tabcap.errors import ServiceError, SetupError, TabcapError
from tabcap_serving.repository import Repository, ServedModel
from tabcap_serving.server.admission import Admission
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.triton_client import TritonClient
from tabcap_serving.server.watchdog import TICK_SECONDS, Fault, Watchdog
from tabcap_serving.triton.process import TritonProcess

log = logging.getLogger(__name__)

NO_ANSWER_SECONDS = 300  # for what passes for work: a spin in a native backend, or in a stage's first batch
_RETRY_SECONDS = 5


class Supervisor:
    def __init__(self, repository: Repository, admission: Admission, metrics: Metrics) -> None:
        self.repository = repository
        self.model = self.repository.check().model
        self.triton: TritonClient | None = None
        self.draining = False
        self._healthy = False
        self._admission, self._metrics = admission, metrics
        self._watchdog: Watchdog | None = None
        self._changing = asyncio.Lock()

    @property
    def ready(self) -> bool:
        return self._healthy and not self.draining

    def serving(self) -> TritonClient:
        """The Triton that takes requests now."""
        if not self._healthy or self.triton is None or self.triton.fault:
            raise ServiceError("the server is restarting after a fault: try again shortly")
        return self.triton

    async def start(self) -> None:
        server = await TritonProcess.start()
        self.triton = TritonClient(server, self.repository)
        await self.triton.connect()
        await self.triton.prepare(self.model)
        await self.triton.switch_to(self.model)
        self._adopt(self.triton, self.model)
        self._metrics.stage_folder = server.stage_metrics
        server.relaying = self._healthy = True

    async def stop(self, patience: float = 0) -> None:
        self._healthy = False
        if self.triton:
            self.triton.server.relaying = False
            await self.triton.server.stop(patience)
            await self.triton.channel.close()
            self.triton = None

    async def watch(self) -> None:
        """Run until cancelled. Every fault has the same cure, which also frees whatever the fault had leaked."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if (fault := self._find_fault()) is None:
                continue
            self._metrics.restarts.labels(fault.cause).inc()
            log.error("%s; restarting Triton", fault.message)
            await self.stop()
            if self.draining:
                continue
            async with self._changing:
                await self._restore()
            log.info("version %d is being served again", self.model.version)

    async def deploy(self, version: int | None) -> None:
        """Serve `version`, by default the recorded one. On any failure the old one goes on."""
        async with self._changing:
            triton, old = self.serving(), self.model
            try:
                new = (await asyncio.to_thread(self.repository.check, version)).model
                await self._replace(triton, old, new)
            except TabcapError as error:
                self._metrics.deployments.labels("failed").inc()
                message = f"{error.message} (still serving version {old.version})"
                log.error("%s", message)
                raise SetupError(message) from error
            self._metrics.deployments.labels("done").inc()
            log.info("now serving version %d (%s)", new.version, new.spec.name)
            if new.version != old.version:
                await self._admission.finish_current()  # each step of a request finds its stage by name
                await triton.retire(old)

    async def _replace(self, triton: TritonClient, old: ServedModel, new: ServedModel) -> None:
        if new.version == old.version:
            if new.fingerprint != old.fingerprint:
                raise SetupError(f"version {new.version} has been replaced on disk; export it under a new number")
            self._record(new)
            return
        try:
            await triton.prepare(new)
            await triton.switch_to(new)
        except SetupError:
            await triton.retire(new)
            raise
        try:
            self._record(new)
        except SetupError:
            await triton.switch_to(old)
            await self._admission.finish_current()
            await triton.retire(new)
            raise
        self._adopt(triton, new)

    def _record(self, model: ServedModel) -> None:
        try:
            self.repository.activate(model.version)
        except OSError as error:
            raise SetupError(
                f"version {model.version} cannot be recorded in {self.repository.path} ({error.strerror}), "
                "so a restart would undo it: make the repository writable"
            ) from error

    def _adopt(self, triton: TritonClient, model: ServedModel) -> None:
        self.model = model
        self._watchdog = triton.watchdog(model)
        self._metrics.serving(model.info())

    def _find_fault(self) -> Fault | None:
        if self.triton is None or self._watchdog is None:
            return None
        if self._admission.seconds_without_answer() > NO_ANSWER_SECONDS:
            return Fault("hung", f"no request has been answered for {NO_ANSWER_SECONDS} s")
        oldest = self._admission.oldest_call()
        native = self.model.backend == "native"
        at_work = oldest is not None and (self.triton.stage_at_work() or (native and self._watchdog.triton_advances()))
        return self._watchdog.tick() or self.triton.fault or self._watchdog.tick_request(oldest, at_work)

    async def _restore(self) -> None:
        while True:
            try:
                return await self.start()
            except (SetupError, OSError) as error:
                log.error("%s; trying again in %d s", error, _RETRY_SECONDS)
                await self.stop()
                await asyncio.sleep(_RETRY_SECONDS)
