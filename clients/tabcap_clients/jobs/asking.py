"""How a job asks the model."""

from collections.abc import Sequence
from typing import Unpack

from tabcap import Captioner, InputError, ModelInfo, Result
from tabcap.categories import Viewpoint
from tabcap.classes import classes_for
from tabcap.images import ImageSource
from tabcap.request import RequestOptions
from tabcap.results import ModelRef

OPTION_REFUSALS = ("no_views", "no_embeddings", "no_names", "no_alignment", "no_following")


class JobCaptioner:
    """Sends with every pair those of a job's options that the model takes, and follows a server to a new version."""

    def __init__(
        self,
        captioner: Captioner,
        view: Viewpoint | None = None,
        classes: Sequence[str] | None = None,
        align: bool = True,
    ) -> None:
        self._captioner, self._view, self._align = captioner, view, align
        self._model = captioner.info()
        self._classes = classes_for(self._model, classes)

    def info(self) -> ModelInfo:
        return self._model

    def caption(
        self, before: ImageSource, after: ImageSource, *, id: str = "", **options: Unpack[RequestOptions]
    ) -> Result:
        model = self._model
        if not model.follows:
            options.pop("followed", None)
        try:
            result = self._captioner.caption(before, after, id=id, **(self._options(model) | options))
        except InputError as error:
            if error.code in OPTION_REFUSALS and self._refresh() != model:
                return self.caption(before, after, id=id, **options)
            raise
        if not _is_from(result, model):
            model = self._refresh()
        return result.model_copy(update={"model": model_ref(model)}) if _is_from(result, model) else result

    def _refresh(self) -> ModelInfo:
        self._model = self._captioner.info()
        return self._model

    def _options(self, model: ModelInfo) -> RequestOptions:
        options: RequestOptions = {}
        if self._classes:
            options["classes"] = self._classes
        if model.views and self._view:
            options["view"] = self._view
        elif model.names and self._view:  # a repository of format 2 takes the view among the classes
            options.setdefault("classes", [self._view])
        if model.embeds:
            options["embeddings"] = True
        if model.aligns and not self._align:
            options["align"] = False
        return options


def model_ref(model: ModelInfo) -> ModelRef:
    """As a row names it. Two repositories can each have a version 1 of one name."""
    return ModelRef.model_validate(
        {"name": model.name, "version": model.version, "fingerprint": model.fingerprint[:12]}
    )


def _is_from(result: Result, model: ModelInfo) -> bool:
    return (result.model.name, result.model.version) == (model.name, model.version)
