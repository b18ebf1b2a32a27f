#include "topo/machines.h"

json_object *json_of(const char *command)
{
    static json_object *kept;
    struct command_result result = test_run("%s", command);
    json_object *json = json_tokener_parse(result.out);

    if (!CHECKF(result.status == 0 && json, "%s: %s", command, result.err))
        test_stop();
    kept = kept ? kept : json_object_new_array();
    json_object_array_add(kept, json);
    return json;
}

json_object *topo_of(const char *environment, const char *xml)
{
    return json_of(
        test_format("%s $weft topo --json %s", environment, test_write("machine.xml", xml)));
}

const char *machine_file(const char *name)
{
    return test_format("%s/tests/source/tests/topo/machines/%s.xml", test_build_dir(), name);
}
