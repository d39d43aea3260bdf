# Two images: `llama-server` adds npast to llama.cpp's own, and `serve` is npast's.
# compose/cuda.yml has the arguments for a GPU.
ARG BUILD_IMAGE=ubuntu:24.04
ARG RUN_IMAGE=ubuntu:24.04
ARG LLAMA_VARIANT=server
ARG LLAMA_BUILD=b9265

# Built on the image that it will run on, so that Python and the C library match.
FROM ghcr.io/ggml-org/llama.cpp:${LLAMA_VARIANT}-${LLAMA_BUILD} AS llama-server-build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev python3-venv
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/npast && /opt/npast/bin/pip install -c constraints.txt '.[demo]'

FROM ghcr.io/ggml-org/llama.cpp:${LLAMA_VARIANT}-${LLAMA_BUILD} AS llama-server
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* && useradd --uid 10001 --home-dir /data --create-home npast
COPY --from=llama-server-build /opt/npast /opt/npast
COPY docker/run-llama-server /opt/npast/bin/
ENV PATH=/opt/npast/bin:/app:$PATH NPAST_HOST=0.0.0.0 NPAST_PORT=8000 NPAST_DB=/data/npast.db
USER 10001
HEALTHCHECK NONE
ENTRYPOINT ["run-llama-server"]

FROM ${BUILD_IMAGE} AS serve-build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential git python3-dev python3-venv
WORKDIR /src
ARG CMAKE_ARGS=""
# The engine goes first, so that a change to npast does not compile it again.
COPY constraints.txt docker/engine.cmake ./
# Not for the builder's own CPU and GPU: the image may run on another machine.
RUN python3 -m venv /opt/npast \
    && CMAKE_ARGS="-DCMAKE_PROJECT_INCLUDE=/src/engine.cmake -DGGML_NATIVE=OFF $CMAKE_ARGS" \
    /opt/npast/bin/pip install -c constraints.txt llama-cpp-python
COPY . .
RUN /opt/npast/bin/pip install -c constraints.txt '.[llama]'

FROM ${RUN_IMAGE} AS serve
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* && useradd --uid 10001 --home-dir /data --create-home npast
COPY --from=serve-build /opt/npast /opt/npast
ENV PATH=/opt/npast/bin:$PATH NPAST_HOST=0.0.0.0 NPAST_DB=/data/npast.db NPAST_MODEL=demo
USER 10001
EXPOSE 8000
ENTRYPOINT ["npast"]
CMD ["serve"]
