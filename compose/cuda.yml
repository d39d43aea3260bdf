# Build for CUDA and reserve the GPU.
services:
  npast:
    build:
      args:
        BUILD_IMAGE: nvidia/cuda:12.8.1-devel-ubuntu24.04
        RUN_IMAGE: nvidia/cuda:12.8.1-runtime-ubuntu24.04
        # Without a list, llama.cpp compiles for every card that this CUDA knows, from Maxwell on.
        CMAKE_ARGS: -DGGML_CUDA=ON ${CUDA_ARCHITECTURES:+-DCMAKE_CUDA_ARCHITECTURES=${CUDA_ARCHITECTURES}}
        LLAMA_VARIANT: server-cuda
    deploy:
      resources:
        reservations:
          devices:
            # "utility" brings NVML, for the GPU's readings.
            - { driver: nvidia, count: all, capabilities: [gpu, compute, utility] }
