/* A configuration file, against the parameters of every component. */
#include "base/log.h"
#include "fuzz/fuzz.h"
#include "loader/runtime.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct weft_runtime *runtime;

    weft_log_configure(0, "");
    if (weft_runtime_load_alone(fuzz_file(data, size), &runtime) == WEFT_OK)
        weft_runtime_free(runtime);
    return 0;
}
