"""Keeping one version served: starting Triton, changing version, and starting again after a fault."""

import asyncio
import logging

from tabcap.errors import ServiceError, SetupError, TabcapError
from tabcap_serving.repository import Repository, ServedModel
from tabcap_serving.server.admission import Admission
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.models import Models
from tabcap_serving.server.watchdog import TICK_SECONDS, Fault, Watchdog
from tabcap_serving.triton import TritonProcess

log = logging.getLogger(__name__)

SILENCE_SECONDS = 300  # for a hang outside the stubs: in Triton itself, or in a native backend
_RETRY_SECONDS = 5


class Supervisor:
    def __init__(self, repository: Repository, admission: Admission, metrics: Metrics) -> None:
        self.repository = repository
        self.model = self.repository.check().model
        self.models: Models | None = None
        self.draining = False
        self._healthy = False
        self._admission, self._metrics = admission, metrics
        self._watchdog: Watchdog | None = None
        self._changing = asyncio.Lock()

    @property
    def ready(self) -> bool:
        return self._healthy and not self.draining

    def serving(self) -> Models:
        """The Triton that takes requests now."""
        if not self._healthy or self.models is None or self.models.fault:
            raise ServiceError("the server is restarting after a fault: try again shortly")
        return self.models

    async def start(self) -> None:
        triton = await TritonProcess.start(self.repository.path)
        self.models = Models(triton, self.repository)
        await self.models.connect()
        await self.models.prepare(self.model)
        await self.models.switch_to(self.model)
        self._adopt(self.models, self.model)
        self._metrics.stage_folder = triton.stage_metrics
        triton.relaying = self._healthy = True

    async def stop(self, patience: float = 0) -> None:
        self._healthy = False
        if self.models:
            self.models.triton.relaying = False
            await self.models.triton.stop(patience)
            await self.models.channel.close()
            self.models = None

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
            models, old = self.serving(), self.model
            try:
                new = (await asyncio.to_thread(self.repository.check, version)).model
                await self._replace(models, old, new)
            except TabcapError as error:
                self._metrics.deployments.labels("failed").inc()
                message = f"{error.message} (still serving version {old.version})"
                log.error("%s", message)
                raise SetupError(message) from error
            self._metrics.deployments.labels("done").inc()
            log.info("now serving version %d (%s)", new.version, new.spec.name)
            if new.version != old.version:
                await self._admission.finish_current()  # each step of a request finds its stage by name
                await models.retire(old)

    async def _replace(self, models: Models, old: ServedModel, new: ServedModel) -> None:
        if new.version == old.version:
            if new.fingerprint != old.fingerprint:
                raise SetupError(f"version {new.version} has been replaced on disk; export it under a new number")
            self._record(new)
            return
        try:
            await models.prepare(new)
            await models.switch_to(new)
        except SetupError:
            await models.retire(new)
            raise
        try:
            self._record(new)
        except SetupError:
            await models.switch_to(old)
            await self._admission.finish_current()
            await models.retire(new)
            raise
        self._adopt(models, new)

    def _record(self, model: ServedModel) -> None:
        try:
            self.repository.activate(model.version)
        except OSError as error:
            raise SetupError(
                f"version {model.version} cannot be recorded in {self.repository.path} ({error.strerror}), "
                "so a restart would undo it: make the repository writable"
            ) from error

    def _adopt(self, models: Models, model: ServedModel) -> None:
        self.model = model
        self._watchdog = models.watchdog(model)
        self._metrics.serving(model.info())

    def _find_fault(self) -> Fault | None:
        if self.models is None or self._watchdog is None:
            return None
        if self._admission.silence() > SILENCE_SECONDS:
            return Fault("hung", f"no request has been answered for {SILENCE_SECONDS} s")
        return self._watchdog.tick() or self.models.fault

    async def _restore(self) -> None:
        while True:
            try:
                return await self.start()
            except (SetupError, OSError) as error:
                log.error("%s; trying again in %d s", error, _RETRY_SECONDS)
                await self.stop()
                await asyncio.sleep(_RETRY_SECONDS)
