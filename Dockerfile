# Three targets: `gateway` (the default) stands in front of a backend; `cpu` and `cuda` bring llama-server too.

ARG LLAMA_CUDA=b9445

FROM python:3.11.14-slim-bookworm AS base

FROM base AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY proxy proxy
COPY truestream truestream
RUN python -m venv /opt/truestream \
    && /opt/truestream/bin/pip install --no-cache-dir --constraint requirements.lock ".[otel,redis]"

FROM build AS build-with-models
RUN /opt/truestream/bin/pip install --no-cache-dir --constraint requirements.lock ".[models]"

FROM mambaorg/micromamba:2.3.2 AS llama-cpu
ARG LLAMA_CPU="llama.cpp=9222=cpu*"
RUN micromamba create --yes --prefix /opt/conda/envs/llama --override-channels --channel conda-forge "$LLAMA_CPU"

FROM base AS runtime
RUN install --directory --owner 10001 --group 10001 /models
ENV PATH=/opt/truestream/bin:$PATH \
    HOME=/tmp \
    HF_HOME=/models/huggingface \
    XDG_CACHE_HOME=/models \
    TRUESTREAM_HOST=::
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

# llama.cpp's own image brings llama-server, in /app, and the CUDA libraries. The driver comes from the host.
FROM ghcr.io/ggml-org/llama.cpp:server-cuda-${LLAMA_CUDA} AS cuda-base
# Ubuntu keeps only the newest version of a package, so a pinned one would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

FROM cuda-base AS cuda-build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY proxy proxy
COPY truestream truestream
RUN python3 -m venv /opt/truestream \
    && /opt/truestream/bin/pip install --no-cache-dir --constraint requirements.lock ".[models,otel,redis]"

# It has another base, so it repeats what `runtime` says. GKE mounts the driver under /usr/local/nvidia.
FROM cuda-base AS cuda
RUN install --directory --owner 10001 --group 10001 /models
COPY --from=cuda-build /opt/truestream /opt/truestream
ENV PATH=/opt/truestream/bin:$PATH:/app \
    LD_LIBRARY_PATH=/app:/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    HOME=/tmp \
    HF_HOME=/models/huggingface \
    XDG_CACHE_HOME=/models \
    TRUESTREAM_HOST=:: \
    TRUESTREAM_DEVICE=cuda
WORKDIR /
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=5s --start-period=60m CMD ["python", "-c", \
    "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/healthz' % os.environ.get('TRUESTREAM_PORT', 8000))"]
ENTRYPOINT ["truestream"]
CMD ["serve"]

FROM runtime AS gateway
COPY --from=build /opt/truestream /opt/truestream
