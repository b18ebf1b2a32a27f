/* coll/weft: an Open MPI component that hands the blocking collectives to Weft. */
#include <stdio.h>

#include "collectives.h"

#include <opal/util/output.h>

#define TEXT(number) #number
#define SERIES(major, minor) "v" TEXT(major) "." TEXT(minor) "."

struct parameters parameters = { .priority = 95, .start_after = 1000 };

WEFT_EXPORT extern const mca_coll_base_component_t mca_coll_weft_component;

static void construct(struct module *self)
{
    memset((char *)self + sizeof(self->super), 0, sizeof(*self) - sizeof(self->super));
}

static void release(mca_coll_base_module_t *module)
{
    if (module)
        OBJ_RELEASE(module);
}

static void destruct(struct module *self)
{
    weft_comm_destroy(self->comm);
    free(self->layouts);
#define RELEASE(name) release(self->next.name##_module);
    EACH_COLLECTIVE(RELEASE)
}

typedef struct module mca_coll_weft_module_t;
static OBJ_CLASS_INSTANCE(mca_coll_weft_module_t, mca_coll_base_module_t, construct, destruct);

/* Modules are enabled in rising priority, so the table still has the best of the others. */
static int enable(mca_coll_base_module_t *module, ompi_communicator_t *mpi)
{
    struct module *self = (struct module *)module;
    bool has_all = true;

#define CHECK(name) has_all &= mpi->c_coll->coll_##name && mpi->c_coll->coll_##name##_module;
    EACH_COLLECTIVE(CHECK)
    if (!has_all)
        return OMPI_ERR_NOT_FOUND;
#define KEEP(name)                                                                                 \
    self->next.name = mpi->c_coll->coll_##name;                                                    \
    self->next.name##_module = mpi->c_coll->coll_##name##_module;                                  \
    OBJ_RETAIN(self->next.name##_module);
    EACH_COLLECTIVE(KEEP)
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t *query(ompi_communicator_t *mpi, int *priority)
{
    if (OMPI_COMM_IS_INTER(mpi) || ompi_comm_size(mpi) < 2 ||
        (!parameters.across_hosts && ompi_group_have_remote_peers(mpi->c_local_group)))
        return NULL;
    struct module *self = OBJ_NEW(mca_coll_weft_module_t);
    if (!self)
        return NULL;
    self->rank = ompi_comm_rank(mpi);
    self->nranks = ompi_comm_size(mpi);
    self->super.coll_module_enable = enable;
    collectives_install(&self->super);
    *priority = parameters.priority;
    return &self->super;
}

/* Open MPI's structures change even within a series, and its loader does not notice. */
static int check_series(bool has_progress_threads, bool has_mpi_threads)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;

    (void)has_progress_threads, (void)has_mpi_threads;
    PMPI_Get_library_version(version, &length);
    if (strstr(version, "Open MPI " SERIES(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION)) &&
        mca_coll_base_module_t_class.cls_sizeof == sizeof(mca_coll_base_module_t) &&
        ompi_communicator_t_class.cls_sizeof == sizeof(ompi_communicator_t))
        return OMPI_SUCCESS;
    opal_output(
        0,
        "coll/weft is not used: it was built for Open MPI %d.%d.%d, and this is %.*s; build "
        "it with MPICC set to this one's mpicc",
        OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION, (int)strcspn(version, ","),
        version);
    return OMPI_ERR_NOT_SUPPORTED;
}

static void declare(const char *name, mca_base_var_type_t type, void *value, const char *help)
{
    mca_base_component_var_register(&mca_coll_weft_component.collm_version, name, help, type, NULL,
                                    0, 0, OPAL_INFO_LVL_4, MCA_BASE_VAR_SCOPE_ALL_EQ, value);
}

static void declare_range(enum collective collective, const char *min_name, const char *max_name)
{
    /* Of a longer gather, the root copies it all by itself, as it does in Open MPI. */
    parameters.max_bytes[collective] = collective == COLL_gather ? 64 << 10 : SIZE_MAX;
    declare(min_name, MCA_BASE_VAR_TYPE_SIZE_T, &parameters.min_bytes[collective],
            "Calls with fewer bytes per rank stay with Open MPI");
    declare(max_name, MCA_BASE_VAR_TYPE_SIZE_T, &parameters.max_bytes[collective],
            "Calls with more bytes per rank stay with Open MPI");
}

static int declare_parameters(void)
{
    declare("priority", MCA_BASE_VAR_TYPE_INT, &parameters.priority,
            "Priority of the weft component");
    declare("across_hosts", MCA_BASE_VAR_TYPE_BOOL, &parameters.across_hosts,
            "Serve communicators that span hosts too");
    declare("start_after", MCA_BASE_VAR_TYPE_SIZE_T, &parameters.start_after,
            "Calls on a communicator before Weft takes it over; each 4 KiB counts as one more");
#define DECLARE_RANGE(name) declare_range(COLL_##name, #name "_min_bytes", #name "_max_bytes");
    EACH_COLLECTIVE(DECLARE_RANGE)
    return OMPI_SUCCESS;
}

const mca_coll_base_component_t mca_coll_weft_component = {
    .collm_version = {
#if OMPI_MAJOR_VERSION >= 5
        MCA_COLL_BASE_VERSION_2_4_0,
#else
        MCA_COLL_BASE_VERSION_2_0_0,
#endif
        .mca_component_name = "weft",
        MCA_BASE_MAKE_VERSION(component, WEFT_MAJOR, WEFT_MINOR, WEFT_PATCH),
        .mca_register_component_params = declare_parameters,
    },
    .collm_init_query = check_series,
    .collm_comm_query = query,
};
