/* row.h as a plain shared library, which rows.py loads with ctypes. */
#include "row.h"

__attribute__((visibility("default"))) void
npast_measure_row(const float *logits, int n, int chosen, int k, npast_row *row) {
    npast_measure(logits, n, chosen, k, row);
}
