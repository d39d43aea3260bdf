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
    /* Only for a model that may be divided between a GPU and the CPU: */
    int32_t cpu_mib;  /* Its layers' weights in the CPU's memory. */
    int32_t gpu_mib;  /* Its weights on other devices. */
    int32_t free_mib; /* What is left on the GPUs that hold its layers. */
} npast_placement;

typedef void *(*npast_find)(const char *symbol);

enum { NPAST_DEVICE_CPU, NPAST_DEVICE_GPU, NPAST_DEVICE_INTEGRATED };
enum { NPAST_MOST_GPUS = 16 };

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

/* libstdc++'s `std::pair<std::string, ggml_tensor *>`, and the start of a `ggml_tensor`. */
typedef struct {
    const char *name;
    size_t length;
    char short_name[16];
    struct { int type; void *buffer; } *tensor;
} npast_named_tensor;

/* As sources/logs/memory.py tells them apart. "CUDA_Host" is the CPU's memory, pinned. */
static bool npast_is_cpu_buffer(const char *name) {
    return strncmp(name, "CPU", 3) == 0 || strncmp(name, "AMX", 3) == 0 || strstr(name, "_Host");
}

static void npast_count_bytes(const void *model, npast_find find, npast_placement *out) {
    /* It gives a vector's first and last address. The "cxx11" vouches for the layout above. */
    npast_named_tensor **(*tensors)(const void *) = (npast_named_tensor **(*)(const void *))find(
        "_Z29llama_internal_get_tensor_mapB5cxx11PK11llama_model");
    const char *(*buffer_name)(void *) = (const char *(*)(void *))find("ggml_backend_buffer_name");
    size_t (*size)(void *) = (size_t(*)(void *))find("ggml_nbytes");
    if (!tensors || !buffer_name || !size) return;
    npast_named_tensor **all = tensors(model);
    uint64_t cpu = 0, gpu = 0;
    for (npast_named_tensor *one = all[0]; one < all[1]; one++) {
        if (!one->tensor || !one->tensor->buffer) continue;
        /* Embeddings are only looked up, so they stay on the CPU and cost nothing there. */
        bool computes = strstr(one->name, "blk.") || strncmp(one->name, "output", 6) == 0;
        if (!npast_is_cpu_buffer(buffer_name(one->tensor->buffer))) gpu += size(one->tensor);
        else if (computes) cpu += size(one->tensor);
    }
    out->cpu_mib = (int32_t)(cpu >> 20);
    out->gpu_mib = (int32_t)(gpu >> 20);
}

/* Asks only GPUs that are in use, since asking another would set it up. */
static int32_t npast_free_mib(void **gpus, size_t count, npast_find find) {
    void (*memory)(void *, size_t *, size_t *) =
        (void (*)(void *, size_t *, size_t *))find("ggml_backend_dev_memory");
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        size_t available = 0, total = 0;
        if (memory) memory(gpus[i], &available, &total);
        if (available >= total) return -1; /* It holds layers, so it does not keep count. */
        sum += available;
    }
    return (int32_t)(sum >> 20);
}

/* `find` gives the address of a symbol of libllama or of ggml, or NULL. Without a `model`, only
 * the build and its GPUs are described. */
static void npast_place(const void *model, npast_find find, npast_placement *out) {
    *out = (npast_placement){-1, -1, -1, -1, -1, -1, -1, -1};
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
    void *gpus[NPAST_MOST_GPUS];
    size_t n_gpus = 0;
    int32_t last = n_layer(model);
    for (int32_t i = 0; i <= last; i++) {
        void *device = i < last ? layer(model, i) : output(model);
        if (strcmp(npast_backend_of(device, find), "RPC") == 0) out->rpc_layers++;
        else if (type(device) != NPAST_DEVICE_CPU) {
            out->gpu_layers++;
            size_t at = 0;
            while (at < n_gpus && gpus[at] != device) at++;
            if (at == n_gpus && n_gpus < NPAST_MOST_GPUS) gpus[n_gpus++] = device;
        }
    }
    bool (*overrides)(const void *) =
        (bool (*)(const void *))find("_ZNK11llama_model20has_tensor_overridesEv");
    bool all_layers = out->gpu_layers + out->rpc_layers > last;
    if (!out->gpu_layers || (all_layers && !(overrides && overrides(model)))) return;
    npast_count_bytes(model, find, out);
    if (!out->rpc_layers) out->free_mib = npast_free_mib(gpus, n_gpus, find);
}
