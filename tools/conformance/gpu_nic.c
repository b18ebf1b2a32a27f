#include "conformance/gpu_nic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/accel.h>
#include <weft/inspect.h>

#include "json_text.h"

struct weft_instance *gpu_open_accel(void)
{
    struct weft_accel_properties properties = { .size = sizeof(properties) };
    struct weft_instance *accel = NULL;

    if (weft_instance_open("accel", NULL, NULL, &accel) != WEFT_OK)
        return NULL;
    ((const struct weft_accel_ops *)accel->ops)->properties(accel->context, &properties);
    if (!properties.host_memory)
        return accel;
    weft_instance_close(accel);
    return NULL;
}

bool gpu_nic_find(struct gpu_nic *nic)
{
    struct weft_question question = { .size = sizeof(question),
                                      .collective = WEFT_QUESTION_SEND_RECV,
                                      .bytes = 1,
                                      .nranks = 2,
                                      .nhosts = 2 };
    char *text = NULL;

    *nic = (struct gpu_nic){ .gdr_receive = false };
    if (weft_inspect_choice(&question, &text) != WEFT_OK)
        return false;
    json_object *answer = json_tokener_parse(text);
    json_object *between = json_object_object_get(answer, "between_hosts");
    json_object *first = item_of(between, "nics", 0);
    snprintf(nic->net, sizeof(nic->net), "%s", text_of(between, "component"));
    snprintf(nic->name, sizeof(nic->name), "%s", text_of(first, "name"));
    nic->gdr_receive = flag_of(first, "gdr_receive");
    nic->gdr_send = flag_of(first, "gdr_send");
    json_object_put(answer);
    free(text);
    return *nic->name;
}

int gpu_nic_device(const struct gpu_nic *nic, const struct weft_net_ops *net, void *context)
{
    int count = 0;

    net->devices(context, &count);
    for (int i = 0; i < count; i++) {
        struct weft_net_properties each = { .size = sizeof(each) };
        if (net->properties(context, i, &each) == WEFT_OK &&
            strncmp(nic->name, each.name, strlen(each.name)) == 0 &&
            strchr("+", nic->name[strlen(each.name)]))
            return i;
    }
    return 0;
}
