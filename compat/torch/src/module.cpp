// weft_torch._backend: all that touches Python. PyTorch releases the GIL around the backend's
// calls.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"

namespace
{

// It waits for queued calls, and for a callback that may need the GIL.
void destroy(weft_comm *comm)
{
    std::optional<py::gil_scoped_release> without_gil;

    if (Py_IsInitialized() && PyGILState_Check())
        without_gil.emplace();
    weft_comm_destroy(comm);
}

py::bytes unique_id()
{
    weft_unique_id id;

    weft_torch::check(weft_get_unique_id(&id));
    return { id.internal, sizeof(id.internal) };
}

c10::intrusive_ptr<c10d::Backend> create(const std::string &id_bytes, int rank, int size,
                                         const std::string &name, const std::string &settings)
{
    py::gil_scoped_release without_gil;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id id = {};
    weft_comm *comm = nullptr;

    id_bytes.copy(id.internal, sizeof(id.internal));
    config.name = name.c_str();
    config.settings = settings.c_str();
    config.device = WEFT_DEVICE_HOST;
    weft_torch::check(weft_comm_init_rank_config(&comm, size, id, rank, &config));
    return weft_torch::make_backend({ comm, destroy }, rank, size);
}

} // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module)
{
    module.def("unique_id", torch::wrap_pybind_function(unique_id));
    module.def("create", torch::wrap_pybind_function(create));
}
