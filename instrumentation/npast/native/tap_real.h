/* Find the function that a wrapper stands for. The tap is inherited by every process that the
 * command starts, and each must run as it would without it.
 */
#pragma once
#include <dlfcn.h>
#include <link.h>
#include <stddef.h>

/* The next definition after the tap's, or null. */
#define FOUND(name)                                                                                \
    ({                                                                                             \
        static void *cached;                                                                       \
        void *address = __atomic_load_n(&cached, __ATOMIC_RELAXED);                                \
        if (!address) __atomic_store_n(&cached, address = find_next(name), __ATOMIC_RELAXED);      \
        address;                                                                                   \
    })

/* Use it only in the wrapper itself. A program that opened libllama privately still calls the
 * wrappers, and may have several copies, so there the answer depends on who called. */
#define REAL(function)                                                                             \
    ({                                                                                             \
        static __thread private_call last;                                                         \
        void *real = linked ? FOUND(#function) : NULL;                                             \
        if (!real) real = find_for(__builtin_return_address(0), #function, &last);                 \
        (__typeof__(&function))real;                                                               \
    })

typedef struct {
    void *caller, *function;
} private_call;

static int linked; /* The program itself is linked to libllama. */

static void *find_next(const char *name) {
    void *found = dlsym(RTLD_NEXT, name);
    if (!found) dlerror(); /* Or the program would take the failure for its own. */
    return found;
}

/* Searches a loaded library and its dependencies. One that has the function is left open, so that
 * the address stays good. */
static void *find_in(const char *file, const char *name) {
    Dl_info tap, owner;
    void *library = file && *file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = library ? dlsym(library, name) : NULL;
    if (found && dladdr(found, &owner) && dladdr(&linked, &tap) && owner.dli_fbase == tap.dli_fbase)
        found = NULL;
    if (library && !found) dlclose(library);
    if (!found) dlerror();
    return found;
}

static void *find_for(void *caller, const char *name, private_call *last) {
    if (last->caller == caller && last->function) return last->function;
    Dl_info place;
    void *found = find_next(name);
    if (!found && dladdr(caller, &place)) found = find_in(place.dli_fname, name);
    /* After a tail call, the caller seems to be whoever called the real one. */
    for (const struct link_map *file = _r_debug.r_map; !found && file; file = file->l_next)
        found = find_in(file->l_name, name);
    *last = (private_call){caller, found};
    return found;
}
