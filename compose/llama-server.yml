# llama.cpp's own server image under `npast run`, in place of `npast serve`.
services:
  npast:
    build:
      target: llama-server
      args:
        LLAMA_BUILD: ${LLAMA_BUILD:-b9265}
    environment:
      # With --n-gpu-layers, the server would no longer fit the model to the GPU by itself.
      LLAMA_ARGS: ${LLAMA_ARGS:---ctx-size 4096}
