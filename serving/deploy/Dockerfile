# For GPUs, on NVIDIA's image, which adds Triton's native ONNX Runtime and TensorRT backends.
#   docker build --file serving/deploy/Dockerfile --tag tabcap:0.2.0-gpu .
# A TensorRT engine runs only where it was built: add --build-arg EXTRAS=serve,export and export in this image.
# The release's major version of CUDA must be that of onnxruntime-gpu in constraints.txt: 13.
ARG TRITON_RELEASE=25.10
FROM nvcr.io/nvidia/tritonserver:${TRITON_RELEASE}-py3

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/tabcap \
    && useradd --uid 10001 --create-home tabcap
ENV PATH=/opt/tabcap/bin:$PATH

# The image brings CUDA and cuDNN, so pip need not. Export builds engines with pip's TensorRT and Triton's backend loads
# them with the image's, so the two are held to one version. The wildcard takes its latest post-release: 10.13.3.9 no
# longer installs, and 10.13.3.9.post1 replaces it.
ARG EXTRAS=serve
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
        cuda-bindings onnxruntime-gpu "tensorrt==${TRT_VERSION%%[+-]*}.*"

USER 10001
EXPOSE 8000 8001 8002
HEALTHCHECK --interval=10s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/v2/health/ready')"]
# tini collects the stages that a restarted Triton leaves to process 1. NVIDIA's script sets up CUDA's compatibility
# with older drivers, and then becomes the command.
ENTRYPOINT ["tini", "--", "/opt/nvidia/nvidia_entrypoint.sh", "tabcap"]
CMD ["serve", "--repository", "/models", "--host", "0.0.0.0"]
