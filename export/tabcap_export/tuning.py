"""From the trained network to the graphs for one precision, device and runtime."""

import copy
from dataclasses import replace

from tabcap_export.blocks import FusedBlock
from tabcap_export.families import FAMILIES
from tabcap_export.graphs import Graph
from tabcap_export.int8_decoder import quantise_decoder
from tabcap_export.int8_encoder import quantise_encoder
from tabcap_export.target import Target
from tabcap_export.words import WordChoice
from tabcap_training.models.blocks import Block
from tabcap_training.models.network import Network


def tuned_graphs(trained: Network, target: Target) -> dict[str, Graph]:
    model = copy.deepcopy(trained)
    if target.runtime == "onnx":
        for name, module in list(model.named_modules()):
            if isinstance(module, Block):
                model.set_submodule(name, FusedBlock(module))
    if target.precision == "fp16":
        model.half()
        if hasattr(trained, "bottleneck"):
            model.bottleneck = trained.bottleneck
    elif target.precision == "int8":
        quantise_encoder(model)
    graphs = FAMILIES[model.spec.architecture.kind].graphs(model)
    if target.precision == "int8":
        for name in ("decoder_start", "decoder_step"):
            # A copy, because a family's graphs may share their modules with the encoder's.
            graphs[name] = replace(graphs[name], module=copy.deepcopy(graphs[name].module))
            quantise_decoder(graphs[name].module)
    if target.device == "cpu" and target.precision != "fp16":
        for module in list(graphs["decoder_step"].module.modules()):
            if isinstance(module, WordChoice):
                module.use_shortlist()
    return graphs
