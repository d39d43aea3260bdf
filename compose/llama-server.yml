# llama.cpp's own server image under `npast run`, in place of `npast serve`.
services:
  npast:
    build:
      target: llama-server
      args:
        LLAMA_BUILD: ${LLAMA_BUILD:-b9222}
    environment:
      LLAMA_ARGS: ${LLAMA_ARGS:---ctx-size 4096 --n-gpu-layers 999}
