/* An nccl.conf, and through it the value of every variable that has an alias. */
#include <string.h>

#include "base/log.h"
#include "config/nccl_conf.h"
#include "fuzz/fuzz.h"
#include "loader/runtime.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct weft_runtime *runtime;

    /* It would have the log written to any path, and plugins loaded from any. */
    if (memmem(data, size, "_FILE", 5) || memmem(data, size, "_LIB", 4) ||
        memmem(data, size, "PLUGIN", 6) || memmem(data, size, "WEFT_", 5))
        return 0;
    clearenv(); /* the last file's variables were exported */
    setenv("NCCL_CONF_FILE", fuzz_file(data, size), 1);
    weft_log_configure(0, "");
    if (weft_runtime_load("{'log': {'level': 'none'}}", &runtime) == WEFT_OK)
        weft_runtime_free(runtime);
    return 0;
}
