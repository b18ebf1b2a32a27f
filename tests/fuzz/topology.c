/* A topology file, read, routed and described. */
#include <weft/instance.h>
#include <weft/topo.h>

#include "base/log.h"
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct weft_instance *topo;
    struct weft_topo_job job = { .size = sizeof(job), .file = fuzz_file(data, size), .nhosts = 2 };
    void *survey = NULL;
    char *json = NULL;

    if (!topo &&
        weft_instance_open("topo", "topo", "{\"log\": {\"level\": \"none\"}}", &topo) != WEFT_OK)
        abort();
    const struct weft_topo_ops *ops = topo->ops;
    if (ops->survey(topo->context, &job, &survey) != WEFT_OK)
        return 0;
    ops->describe(survey, &json);
    ops->release(survey);
    free(json);
    return 0;
}
