"""The configuration of an outliner's training, from changes that are labelled with masks or boxes."""

from typing import Literal

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap.spec import OutlinerSpec
from tabcap_training.objectives.base import Objective, Start
from tabcap_training.objectives.keeping import Keeping
from tabcap_training.objectives.outlining import Outlining


class GroundedConfig(Strict):
    kind: Literal["grounded"]
    closeups: int = 600
    """How many changes the namer is shown after training, to fit its probe."""
    keep: bool = True
    """With `start_from`: hold on to what that model knows of pictures unlike the training set's."""

    def build(self, start: Start) -> Objective:
        if not isinstance(start.origin().architecture, OutlinerSpec):
            raise SetupError('objective.kind: "grounded" trains an outliner; the papers\' models take "captioning"')
        for pair in start.pairs:
            if not all(change.before or change.after for change in pair.changes):
                raise SetupError(
                    f"the grounded objective needs a box or mask for every change, but {pair.id} lacks one"
                )
        objective = Keeping if self.keep and start.checkpoint else Outlining
        return objective(start, self.closeups)
