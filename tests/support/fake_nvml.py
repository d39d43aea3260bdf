"""A stand-in for NVIDIA's driver library, which the real nvidia-ml-py loads."""

import subprocess

SOURCE = r"""
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7 };
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1 + AWKWARD; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) {
    *handle = handle;
    return index == AWKWARD ? 0 : NO_PERMISSION;
}
int nvmlDeviceGetName(void *d, char *name, unsigned size) {
    strcpy(name, AWKWARD ? "\xf8\x95" : "Fake GPU");
    return 0;
}
int nvmlDeviceGetUtilizationRates(void *d, unsigned *rates) { rates[0] = 87; return 0; }
int nvmlDeviceGetMemoryInfo(void *d, unsigned long long *bytes) {
    bytes[0] = 24000000000, bytes[1] = 17500000000, bytes[2] = 6500000000;
    return AWKWARD ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetPowerUsage(void *d, unsigned *milliwatts) { *milliwatts = 250500; return 0; }
struct process { unsigned pid; unsigned long long bytes; unsigned instances[2]; };
int nvmlDeviceGetComputeRunningProcesses_v3(void *d, unsigned *count, struct process *list) {
    const char *engine = getenv("FAKE_NVML_ENGINE");
    *count = 2;
    if (!list) return INSUFFICIENT_SIZE;
    list[0] = (struct process){engine ? atoi(engine) : getppid(), 4000000000};
    list[1] = (struct process){2000000000, 1500000000};
    return 0;
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(void *d, unsigned *count, struct process *list) {
    return nvmlDeviceGetComputeRunningProcesses_v3(d, count, list);
}
#if AWKWARD
int nvmlDeviceGetCurrentClocksThrottleReasons(void *d, unsigned long long *bits) {
    *bits = 0x40 | 0x8; /* Too hot, so the hardware slows it. */
    return 0;
}
int nvmlDeviceGetTemperature(void *d, int sensor, unsigned *celsius) { *celsius = 61; return 0; }
#else
int nvmlDeviceGetCurrentClocksEventReasons(void *d, unsigned long long *bits) {
    *bits = 0x4 | 0x1; /* At its power cap, and idle. */
    return 0;
}
int nvmlDeviceGetTemperatureV(void *d, int *reading) { reading[2] = 61; return 0; }
int nvmlDeviceGetMemoryInfo_v2(void *d, unsigned long long *bytes) {
    bytes[1] = 24000000000, bytes[2] = 500000000, bytes[3] = 17500000000, bytes[4] = 6000000000;
    return 0;
}
#endif
"""


def fake_nvml(folder, awkward=False):
    """The environment in which a process finds one GPU.

    4 of the 6 GB in use are held by the process `FAKE_NVML_ENGINE`, or else by the caller's parent.

    An awkward one comes after a card that is denied, has a name that is not UTF-8, no memory
    of its own, and a driver without the newer calls.
    """
    build = ["cc", "-shared", "-fPIC", f"-DAWKWARD={int(awkward)}", "-xc", "-"]
    subprocess.run([*build, "-o", folder / "libnvidia-ml.so.1"], input=SOURCE.encode(), check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
