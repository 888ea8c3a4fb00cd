from tabcap_serving.adapter import StageModel


class TritonPythonModel(StageModel):
    stage_name = "captioner"
