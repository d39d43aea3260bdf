# Build for CUDA and reserve the GPU.
services:
  npast:
    build:
      args:
        BUILD_IMAGE: nvidia/cuda:12.8.1-devel-ubuntu24.04
        RUN_IMAGE: nvidia/cuda:12.8.1-runtime-ubuntu24.04
        # A build sees no GPU, so it cannot find out which kind to compile for.
        CMAKE_ARGS: -DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=${CUDA_ARCHITECTURES:-75;80;86;89;90;120}
        LLAMA_VARIANT: server-cuda
    deploy:
      resources:
        reservations:
          devices:
            # "utility" brings NVML, for the GPU's readings.
            - { driver: nvidia, count: all, capabilities: [gpu, compute, utility] }
