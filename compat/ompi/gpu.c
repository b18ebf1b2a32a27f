#include "gpu.h"

#include <dlfcn.h>

/* An MPI that can use a GPU's memory loads the driver as it starts. */
bool gpu_driver_is_loaded(void)
{
    static const char *const drivers[] = { "libcuda.so.1", "libhsa-runtime64.so.1",
                                           "libze_loader.so.1" };

    for (size_t i = 0; i < sizeof(drivers) / sizeof(*drivers); i++) {
        void *driver = dlopen(drivers[i], RTLD_LAZY | RTLD_NOLOAD);
        if (driver) {
            dlclose(driver);
            return true;
        }
    }
    return false;
}

static bool open_mpi_knows_gpus(void)
{
#if OMPI_MAJOR_VERSION >= 5
    return strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name,
                  "null") != 0;
#else
    return OPAL_CUDA_SUPPORT;
#endif
}

bool gpu_data_may_pass_unseen(void)
{
    return !open_mpi_knows_gpus() &&
           strcmp(mca_pml_base_selected_component.pmlm_version.mca_component_name, "ucx") == 0 &&
           gpu_driver_is_loaded();
}
