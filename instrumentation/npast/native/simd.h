/* For loops that the compiler vectorises, with the flags in setup.py. */
#pragma once
#define NPAST_INLINE static inline __attribute__((always_inline))

/* Defines the void function `name` as `name_with`, in the widest vectors that the processor has. */
#if defined(__x86_64__)
#define NPAST_IN_WIDEST_VECTORS(name, parameters, arguments)                                       \
    __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,fma"))) static inline void           \
        name##_avx512 parameters {                                                                 \
        name##_with arguments;                                                                     \
    }                                                                                              \
    __attribute__((target("avx2,fma"))) static inline void name##_avx2 parameters {                \
        name##_with arguments;                                                                     \
    }                                                                                              \
    static inline void name parameters {                                                           \
        if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))              \
            name##_avx512 arguments;                                                               \
        else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))                  \
            name##_avx2 arguments;                                                                 \
        else                                                                                       \
            name##_with arguments;                                                                 \
    }
#else
#define NPAST_IN_WIDEST_VECTORS(name, parameters, arguments)                                       \
    static inline void name parameters { name##_with arguments; }
#endif

/* One instruction. It gives `b` if either is NaN. */
NPAST_INLINE float npast_max(float a, float b) { return a > b ? a : b; }
