#include "parameters.h"

struct parameters parameters;

static void declare(const mca_base_component_t *component, const char *name,
                    mca_base_var_type_t type, void *value, const char *help)
{
    mca_base_component_var_register(component, name, help, type, NULL, 0, 0, OPAL_INFO_LVL_4,
                                    MCA_BASE_VAR_SCOPE_ALL_EQ, value);
}

static void declare_range(const mca_base_component_t *component, enum collective collective,
                          const char *min_name, const char *max_name)
{
    /* Of a longer gather, the root copies it all by itself, as it does in Open MPI. */
    parameters.max_bytes[collective] = collective == COLL_gather ? 64 << 10 : SIZE_MAX;
    declare(component, min_name, MCA_BASE_VAR_TYPE_SIZE_T, &parameters.min_bytes[collective],
            "Calls with fewer bytes per rank stay with Open MPI");
    declare(component, max_name, MCA_BASE_VAR_TYPE_SIZE_T, &parameters.max_bytes[collective],
            "Calls with more bytes per rank stay with Open MPI");
}

void parameters_declare(const mca_base_component_t *component)
{
    parameters = (struct parameters){
        .priority = 95, .start_after = 1000, .max_groups = 6, .patience_us = 100
    };
    declare(component, "priority", MCA_BASE_VAR_TYPE_INT, &parameters.priority,
            "Priority of the weft component");
    declare(component, "across_hosts", MCA_BASE_VAR_TYPE_BOOL, &parameters.across_hosts,
            "Serve communicators that span hosts too");
    declare(component, "start_after", MCA_BASE_VAR_TYPE_SIZE_T, &parameters.start_after,
            "Calls on a communicator before Weft starts for its group of processes; each 4 KiB "
            "counts as one more");
    declare(component, "max_groups", MCA_BASE_VAR_TYPE_SIZE_T, &parameters.max_groups,
            "The most groups of processes that Weft serves in one process; Open MPI serves the "
            "rest");
    declare(component, "patience_us", MCA_BASE_VAR_TYPE_SIZE_T, &parameters.patience_us,
            "How long a short call that need not wait for all ranks does so, before Open MPI gets "
            "it");
    declare(component, "report", MCA_BASE_VAR_TYPE_BOOL, &parameters.report,
            "Have each rank say at its end how many calls Weft served");
#define DECLARE_RANGE(name)                                                                        \
    declare_range(component, COLL_##name, #name "_min_bytes", #name "_max_bytes");
    EACH_COLLECTIVE(DECLARE_RANGE)
}
