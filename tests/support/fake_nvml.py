"""A stand-in for NVIDIA's driver library, which the real nvidia-ml-py loads."""

import subprocess

SOURCE = r"""
#include <string.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { *handle = handle; return 0; }
int nvmlDeviceGetName(void *d, char *name, unsigned size) { strcpy(name, "Fake GPU"); return 0; }
int nvmlDeviceGetUtilizationRates(void *d, unsigned *rates) { rates[0] = 87; return 0; }
int nvmlDeviceGetMemoryInfo(void *d, unsigned long long *bytes) {
    bytes[0] = 24000000000, bytes[1] = 18000000000, bytes[2] = 6000000000;
    return 0;
}
int nvmlDeviceGetPowerUsage(void *d, unsigned *milliwatts) { *milliwatts = 250500; return POWER; }
int nvmlDeviceGetTemperature(void *d, int sensor, unsigned *celsius) { *celsius = 61; return 0; }
"""
NOT_SUPPORTED = 3


def fake_nvml(folder, power=True):
    """The environment in which a process finds one GPU."""
    build = ["cc", "-shared", "-fPIC", f"-DPOWER={0 if power else NOT_SUPPORTED}", "-xc", "-"]
    subprocess.run([*build, "-o", folder / "libnvidia-ml.so.1"], input=SOURCE.encode(), check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
