# Three targets: `gateway` (the default) stands in front of a backend; `cpu` and `cuda` bring llama-server too.

FROM python:3.11.14-slim-bookworm AS base

FROM base AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY proxy proxy
RUN python -m venv /opt/truestream \
    && /opt/truestream/bin/pip install --no-cache-dir --constraint requirements.lock ".[redis]"

FROM build AS build-with-models
RUN /opt/truestream/bin/pip install --no-cache-dir --constraint requirements.lock ".[models]"

FROM mambaorg/micromamba:2.3.2 AS llama-cpu
ARG LLAMA_CPU="llama.cpp=9222=cpu*"
RUN micromamba create --yes --prefix /opt/conda/envs/llama --override-channels --channel conda-forge "$LLAMA_CPU"

# conda-forge's build brings the CUDA libraries. The driver comes from the host when the container starts.
FROM mambaorg/micromamba:2.3.2 AS llama-cuda
ARG LLAMA_CUDA="llama.cpp=7880=cuda129*"
ENV CONDA_OVERRIDE_CUDA=12.9
RUN micromamba create --yes --prefix /opt/conda/envs/llama --override-channels --channel conda-forge "$LLAMA_CUDA"

FROM base AS runtime
RUN install --directory --owner 10001 --group 10001 /models
ENV PATH=/opt/truestream/bin:$PATH \
    HOME=/tmp \
    HF_HOME=/models/huggingface \
    XDG_CACHE_HOME=/models \
    TRUESTREAM_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8000
# Nothing listens while a model is downloaded, hence the long start.
HEALTHCHECK --interval=30s --timeout=5s --start-period=60m CMD ["python", "-c", \
    "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/healthz' % os.environ.get('TRUESTREAM_PORT', 8000))"]
ENTRYPOINT ["truestream"]
CMD ["serve"]

FROM runtime AS cpu
COPY --from=llama-cpu /opt/conda/envs/llama /opt/conda/envs/llama
COPY --from=build-with-models /opt/truestream /opt/truestream
ENV PATH=$PATH:/opt/conda/envs/llama/bin

FROM runtime AS cuda
COPY --from=llama-cuda /opt/conda/envs/llama /opt/conda/envs/llama
COPY --from=build-with-models /opt/truestream /opt/truestream
ENV PATH=$PATH:/opt/conda/envs/llama/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TRUESTREAM_DEVICE=cuda

FROM runtime AS gateway
COPY --from=build /opt/truestream /opt/truestream
