/* Ask a loaded model where its layers are, and ggml which GPUs it could have used.
 *
 * llama.h has no such call: `llama_supports_gpu_offload` is true of a CPU build with RPC, and false
 * of a GPU build whose driver is broken. placement.py reads the result.
 * Define _GNU_SOURCE before any include, for dladdr.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#ifndef _WIN32
#include <dlfcn.h>
#include <unistd.h>
#endif

/* Each is -1 where the build does not say. Layers include the output layer. */
typedef struct {
    int32_t gpu_layers;    /* On this machine's GPUs. */
    int32_t rpc_layers;    /* On other machines, of whatever kind. */
    int32_t model_devices; /* Those that the model was allowed to use, the CPU aside. */
    int32_t gpu_devices;   /* This machine's GPUs that the engine found. */
    int32_t gpu_build;     /* 1 if the build has a GPU back end, working or not. */
} npast_placement;

typedef void *(*npast_find)(const char *symbol);

enum { NPAST_DEVICE_CPU, NPAST_DEVICE_GPU, NPAST_DEVICE_INTEGRATED };

/* The name in ggml's registry, the function that registers it, and its library. */
static const struct {
    const char *name, *symbol, *library;
} npast_gpu_backends[] = {
    {"CUDA", "ggml_backend_cuda_reg", "cuda"},       {"ROCm", "ggml_backend_cuda_reg", "hip"},
    {"MUSA", "ggml_backend_cuda_reg", "musa"},       {"Vulkan", "ggml_backend_vk_reg", "vulkan"},
    {"MTL", "ggml_backend_metal_reg", "metal"},      {"SYCL", "ggml_backend_sycl_reg", "sycl"},
    {"OpenCL", "ggml_backend_opencl_reg", "opencl"}, {"CANN", "ggml_backend_cann_reg", "cann"},
};
#define NPAST_GPU_BACKENDS (sizeof npast_gpu_backends / sizeof *npast_gpu_backends)

static const char *npast_backend_of(void *device, npast_find find) {
    void *(*backend)(void *) = (void *(*)(void *))find("ggml_backend_dev_backend_reg");
    const char *(*name)(void *) = (const char *(*)(void *))find("ggml_backend_reg_name");
    void *found = backend && name ? backend(device) : NULL; /* A group of devices has none. */
    return found ? name(found) : "";
}

static bool npast_is_local_gpu(void *device, int type, npast_find find) {
    const char *backend = npast_backend_of(device, find);
    if (type == NPAST_DEVICE_GPU) return strcmp(backend, "RPC") != 0;
    /* In older builds this number means an accelerator such as BLAS. */
    for (size_t i = 0; type == NPAST_DEVICE_INTEGRATED && i < NPAST_GPU_BACKENDS; i++)
        if (strcmp(backend, npast_gpu_backends[i].name) == 0) return true;
    return false;
}

/* A back end that failed to start is in no registry, but it is linked in or lies beside ggml. */
static bool npast_has_gpu_backend(void *in_ggml, npast_find find) {
    for (size_t i = 0; i < NPAST_GPU_BACKENDS; i++) {
        if (find(npast_gpu_backends[i].symbol)) return true;
#ifndef _WIN32
        Dl_info ggml;
        char path[4096];
        const char *slash = dladdr(in_ggml, &ggml) ? strrchr(ggml.dli_fname, '/') : NULL;
        if (!slash) continue;
        snprintf(path, sizeof path, "%.*s/libggml-%s.so", (int)(slash - ggml.dli_fname),
                 ggml.dli_fname, npast_gpu_backends[i].library);
        if (access(path, F_OK) == 0) return true;
#endif
    }
    return false;
}

/* `find` gives the address of a symbol of libllama or of ggml, or NULL. Without a `model`, only
 * the build and its GPUs are described. */
static void npast_place(const void *model, npast_find find, npast_placement *out) {
    *out = (npast_placement){-1, -1, -1, -1, -1};
    int (*type)(void *) = (int (*)(void *))find("ggml_backend_dev_type");
    size_t (*count)(void) = (size_t(*)(void))find("ggml_backend_dev_count");
    void *(*get)(size_t) = (void *(*)(size_t))find("ggml_backend_dev_get");
    if (!type) return;
    if (count && get) {
        out->gpu_devices = 0;
        for (size_t i = 0; i < count(); i++)
            out->gpu_devices += npast_is_local_gpu(get(i), type(get(i)), find);
        out->gpu_build = out->gpu_devices || npast_has_gpu_backend((void *)count, find);
    }
    if (!model) return;

    /* Methods of the C++ class, which a build need not export. */
    size_t (*n_devices)(const void *) = (size_t(*)(const void *))find("_ZNK11llama_model9n_devicesEv");
    void *(*output)(const void *) = (void *(*)(const void *))find("_ZNK11llama_model10dev_outputEv");
    void *(*layer)(const void *, int) =
        (void *(*)(const void *, int))find("_ZNK11llama_model9dev_layerEi");
    int32_t (*n_layer)(const void *) = (int32_t(*)(const void *))find("llama_model_n_layer");
    /* A model of which only the vocabulary was loaded has no output, and `layer` would throw. */
    if (!output || !layer || !n_layer || !output(model)) return;
    if (n_devices) out->model_devices = (int32_t)n_devices(model);
    out->gpu_layers = out->rpc_layers = 0;
    for (int32_t i = 0, last = n_layer(model); i <= last; i++) {
        void *device = i < last ? layer(model, i) : output(model);
        if (strcmp(npast_backend_of(device, find), "RPC") == 0) out->rpc_layers++;
        else out->gpu_layers += type(device) != NPAST_DEVICE_CPU;
    }
}
