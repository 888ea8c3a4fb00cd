"""The attention bottleneck: the pair's tokens and any edits in; the maps used and the vectors read through them out."""

from tabcap_serving.stages.base import GraphStage


class Bottleneck(GraphStage):
    graphs = ("bottleneck",)
