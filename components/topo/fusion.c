/* Which ports to fuse: those that the user lists, then those that are near each other. */
#include "topo/survey.h"

#include <string.h>

static int port_named(const struct weft_topo_job *job, const char *name, size_t length)
{
    for (int i = 0; i < job->nports; i++)
        if (strlen(job->ports[i].name) == length && strncmp(job->ports[i].name, name, length) == 0)
            return i;
    /* NCCL's lists may give a device's port, as in mlx5_0:1. */
    const char *colon = memchr(name, ':', length);
    return colon ? port_named(job, name, (size_t)(colon - name)) : -1;
}

static weft_status group_listed(const struct survey *survey, int leader[], bool listed[])
{
    const struct weft_services *services = survey->topo->services;
    bool alias;
    const char *place = services->origin(services, "topo.fuse", &alias);
    char between_groups = alias ? ';' : ','; /* NCCL writes a,b;c,d for a+b,c+d */
    int first = -1;

    for (const char *name = survey->topo->config->fuse; *name;) {
        name += strspn(name, " ");
        size_t length = strcspn(name, "+,; ");
        int port = port_named(survey->job, name, length);
        if (length && (port < 0 || listed[port]))
            return services->fail(WEFT_INVALID_USAGE, 0,
                                  "%s: topo.fuse names \"%.*s\"%s; `weft info` lists the devices",
                                  place, (int)length, name,
                                  port < 0 ? ", which is no device here" : " twice");
        if (length) {
            first = first < 0 ? port : first;
            leader[port] = first;
            listed[port] = true;
        }
        name += length + strspn(name + length, " ");
        if (*name == between_groups)
            first = -1;
        name += *name && strchr("+,;", *name);
    }
    return WEFT_OK;
}

static bool are_near(const struct node *a, const struct node *b, enum merge_level level)
{
    static const enum path_type farthest[] = { [MERGE_CARD] = PATH_LOC,
                                               [MERGE_PIX] = PATH_PIX,
                                               [MERGE_PXB] = PATH_PXB,
                                               [MERGE_PHB] = PATH_PHB,
                                               [MERGE_SYS] = PATH_SYS };
    bool one_card = a->parent->bus >= 0 && a->parent->bus >> 4 == b->parent->bus >> 4;

    return one_card || path_between(a, b)->type <= farthest[level];
}

weft_status topo_group_ports(void *context, int leader[], bool listed[])
{
    struct survey *survey = context;
    const struct topo_config *config = survey->topo->config;
    int count = survey->job->nports;

    for (int i = 0; i < count; i++) {
        leader[i] = i;
        listed[i] = false;
    }
    if (!survey->job->can_fuse) {
        if (*config->fuse)
            survey->topo->services->log(
                WEFT_LOG_WARN, "topo.fuse is unused, as the transport between hosts cannot "
                               "fuse NICs; `weft explain` says why it was chosen");
        return WEFT_OK;
    }
    weft_status status = group_listed(survey, leader, listed);
    if (status != WEFT_OK || config->merge_level == MERGE_NONE || count < 2)
        return status;

    status = survey_prepare(survey);
    for (int first = 0; first < count && status == WEFT_OK; first++) {
        int room = listed[first] || leader[first] != first ? 0 : (int)config->merge_max - 1;
        for (int other = first + 1; other < count && room > 0; other++)
            if (!listed[other] && leader[other] == other &&
                are_near(survey->ports[first], survey->ports[other],
                         (enum merge_level)config->merge_level)) {
                leader[other] = first;
                room--;
            }
    }
    return status;
}
