"""What a run optimises. A new objective is a file, and its configuration added to `ObjectiveConfig`."""

from typing import Annotated

from pydantic import Field

from tabcap_training.objectives.captioning import CaptioningConfig
from tabcap_training.objectives.contrastive import ContrastiveConfig
from tabcap_training.objectives.footprints import FootprintsConfig
from tabcap_training.objectives.grounded import GroundedConfig

ObjectiveConfig = Annotated[
    GroundedConfig | ContrastiveConfig | CaptioningConfig | FootprintsConfig, Field(discriminator="kind")
]
