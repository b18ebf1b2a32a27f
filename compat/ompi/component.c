/* coll/weft: an Open MPI component that hands the blocking collectives to Weft. */
#include <inttypes.h>

#include "collectives.h"
#include "takeover.h"

#define TEXT(number) #number
#define SERIES(major, minor) "v" TEXT(major) "." TEXT(minor) "."

WEFT_EXPORT extern const mca_coll_base_component_t mca_coll_weft_component;

static _Atomic uint64_t calls_made, calls_served; /* on the communicators that have ended */

static void construct(struct module *self)
{
    memset((char *)self + sizeof(self->super), 0, sizeof(*self) - sizeof(self->super));
}

/* Modules are enabled in rising priority, so the table still has the best of the others. */
static int enable(mca_coll_base_module_t *module, ompi_communicator_t *mpi)
{
    struct module *self = (struct module *)module;
    bool has_all = true;

#define CHECK(name) has_all &= mpi->c_coll->coll_##name && mpi->c_coll->coll_##name##_module;
    EACH_COLLECTIVE(CHECK)
    CHECK(iallreduce) /* which MPI_Comm_idup may call while a call is handed on */
    if (!has_all)
        return OMPI_ERR_NOT_FOUND;
    self->table = mpi->c_coll;
    self->beneath = *mpi->c_coll;
#define RETAIN(name) OBJ_RETAIN(self->beneath.coll_##name##_module);
    EACH_COLLECTIVE(RETAIN)
    return OMPI_SUCCESS;
}

/* As Open MPI closes the modules that are in a communicator's table. */
static void close_beneath(mca_coll_base_module_t *module, ompi_communicator_t *mpi)
{
    if (module->coll_module_disable)
        module->coll_module_disable(module, mpi);
    OBJ_RELEASE(module);
}

static void destruct(struct module *self)
{
    calls_made += self->calls;
    calls_served += self->served;
    pool_release(&self->lease);
#define CLOSE(name) close_beneath(self->beneath.coll_##name##_module, self->mpi);
    if (self->table) {
        EACH_COLLECTIVE(CLOSE)
    }
}

typedef struct module mca_coll_weft_module_t;
static OBJ_CLASS_INSTANCE(mca_coll_weft_module_t, mca_coll_base_module_t, construct, destruct);

static mca_coll_base_module_t *query(ompi_communicator_t *mpi, int *priority)
{
    if (OMPI_COMM_IS_INTER(mpi) || ompi_comm_size(mpi) < 2 ||
        (!parameters.across_hosts && ompi_group_have_remote_peers(mpi->c_local_group)))
        return NULL;
    struct module *self = OBJ_NEW(mca_coll_weft_module_t);
    if (!self)
        return NULL;
    self->mpi = mpi;
    self->rank = ompi_comm_rank(mpi);
    self->nranks = ompi_comm_size(mpi);
    self->super.coll_module_enable = enable;
    takeover_init(self);
    collectives_install(&self->super);
    *priority = parameters.priority;
    return &self->super;
}

/* Open MPI's structures change even within a series, and its loader does not notice. */
static bool is_built_for_this_open_mpi(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;

    PMPI_Get_library_version(version, &length);
    if (strstr(version, "Open MPI " SERIES(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION)) &&
        mca_coll_base_module_t_class.cls_sizeof == sizeof(mca_coll_base_module_t) &&
        ompi_communicator_t_class.cls_sizeof == sizeof(ompi_communicator_t))
        return true;
    opal_output(0,
                "coll/weft is not used: it was built for Open MPI %d.%d.%d, and this is %.*s; "
                "build it with MPICC set to this one's mpicc",
                OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION,
                (int)strcspn(version, ","), version);
    return false;
}

static int check_open_mpi(bool has_progress_threads, bool has_mpi_threads)
{
    (void)has_progress_threads, (void)has_mpi_threads;
    if (!is_built_for_this_open_mpi())
        return OMPI_ERR_NOT_SUPPORTED;
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) {
        opal_output(0, "coll/weft is not used: MPIX_Comm_revoke could not end its calls; to have "
                       "it, run without --with-ft");
        return OMPI_ERR_NOT_SUPPORTED;
    }
#endif
    return OMPI_SUCCESS;
}

static int declare_parameters(void)
{
    parameters_declare(&mca_coll_weft_component.collm_version);
    return OMPI_SUCCESS;
}

static int close_component(void)
{
    if (parameters.report && calls_made)
        opal_output(0, "coll/weft: Weft served %" PRIu64 " of %" PRIu64 " calls that it can make",
                    calls_served, calls_made);
    pool_close();
    return OMPI_SUCCESS;
}

const mca_coll_base_component_t mca_coll_weft_component = {
    .collm_version = {
        COLL_INTERFACE_VERSION,
        .mca_component_name = "weft",
        MCA_BASE_MAKE_VERSION(component, WEFT_MAJOR, WEFT_MINOR, WEFT_PATCH),
        .mca_close_component = close_component,
        .mca_register_component_params = declare_parameters,
    },
    .collm_init_query = check_open_mpi,
    .collm_comm_query = query,
};
