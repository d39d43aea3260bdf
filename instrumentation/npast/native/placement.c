/* placement.h as a plain shared library, which placement.py loads with ctypes. */
#define _GNU_SOURCE
#include "placement.h"

__attribute__((visibility("default"))) void
npast_place_model(const void *model, npast_find find, npast_placement *out) {
    npast_place(model, find, out);
}
