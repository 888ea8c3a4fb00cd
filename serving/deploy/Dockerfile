# For GPUs, on NVIDIA's image, which adds Triton's native ONNX Runtime and TensorRT backends.
#   docker build --file serving/deploy/Dockerfile --tag tabcap:0.1.0-gpu .
# A TensorRT engine runs only where it was built: add --build-arg EXTRAS=gpu,serve,export and export in this image.
ARG TRITON_RELEASE=25.10
FROM nvcr.io/nvidia/tritonserver:${TRITON_RELEASE}-py3

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/tabcap \
    && useradd --uid 10001 --create-home tabcap
ENV PATH=/opt/tabcap/bin:$PATH

ARG EXTRAS=gpu,serve
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

USER 10001
EXPOSE 8000 8001 8002
HEALTHCHECK --interval=10s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/v2/health/ready')"]
# tini collects the stages that a restarted Triton leaves to process 1.
ENTRYPOINT ["tini", "--", "tabcap"]
CMD ["serve", "--repository", "/models", "--host", "0.0.0.0"]
