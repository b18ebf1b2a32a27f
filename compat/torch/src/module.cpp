// weft_torch._backend: what Python sees. PyTorch releases the GIL around the backend's calls.
#include <pybind11/chrono.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <weft/elastic.h>
#include <weft/inspect.h>

#include "backend.h"
#include "recorder.h"

namespace weft_torch
{
namespace
{

/** What weft_torch._groups.Recipe has worked out for a new group. */
class Recipe
{
  public:
    explicit Recipe(const py::object &recipe)
        : name_("torch group " + recipe.attr("name").cast<std::string>()),
          settings_(recipe.attr("all_settings")().cast<std::string>()), identity_{
              .backend = recipe.attr("backend").cast<std::string>(),
              .settings = recipe.attr("own_settings")().cast<std::string>(),
              .timeout = recipe.attr("call_timeout")().cast<milliseconds>(),
              .global_ranks = recipe.attr("global_ranks").cast<std::vector<int64_t>>()
          }
    {
    }

    /** @p make is one of Weft's calls that make a communicator. It runs without the GIL. */
    template <typename Make> weft_comm *connect(Make make) const
    {
        py::gil_scoped_release released;
        weft_config config = WEFT_CONFIG_INITIALIZER;
        weft_comm *comm = nullptr;

        config.name = name_.c_str();
        config.settings = settings_.c_str();
        config.device = WEFT_DEVICE_HOST;
        check(make(&comm, &config));
        return comm;
    }

    /** @p old_ranks picks the global ranks that stay, if it is given. */
    c10::intrusive_ptr<Backend> backend_on(weft_comm *comm, const int *old_ranks = nullptr) const
    {
        Communicator::Owner owner = Communicator::adopt(comm);
        Identity identity = identity_;
        char *json;

        check(weft_comm_user_rank(comm, &identity.rank));
        check(weft_comm_count(comm, &identity.size));
        for (int rank = 0; old_ranks && rank < identity.size; rank++)
            identity.global_ranks[rank] = identity_.global_ranks[old_ranks[rank]];
        identity.global_ranks.resize(identity.size);
        check(weft_inspect_comm(comm, &json));
        py::bytes facts(std::unique_ptr<char, void (*)(void *)>(json, free).get());
        identity.spans_hosts =
            py::module::import("json").attr("loads")(facts)["hosts"].cast<int>() > 1;
        return c10::make_intrusive<Backend>(std::move(owner), std::move(identity));
    }

  private:
    const std::string name_, settings_;
    const Identity identity_;
};

weft_unique_id id_of(const std::string &bytes)
{
    weft_unique_id id = {};

    bytes.copy(id.internal, sizeof(id.internal));
    return id;
}

py::bytes unique_id(const std::string &settings)
{
    weft_unique_id id;

    check(weft_get_unique_id_with(&id, settings.c_str()));
    return { id.internal, sizeof(id.internal) };
}

py::bytes idle_id()
{
    weft_unique_id id;

    check(weft_get_unique_id_at(&id, "127.0.0.1", 1, ""));
    return { id.internal, sizeof(id.internal) };
}

c10::intrusive_ptr<Backend> create(const py::object &given, const std::string &id, int rank,
                                   int size)
{
    Recipe recipe(given);

    return recipe.backend_on(recipe.connect([&](weft_comm **comm, const weft_config *config) {
        return weft_comm_init_rank_config(comm, size, id_of(id), rank, config);
    }));
}

// A member passes its backend, and a newcomer its rank.
c10::intrusive_ptr<Backend> grow(const py::object &given, const Backend *old, const std::string &id,
                                 int rank, int size)
{
    Recipe recipe(given);
    weft_unique_id unpacked = id_of(id);

    return recipe.backend_on(recipe.connect([&](weft_comm **comm, const weft_config *config) {
        return weft_comm_grow(old ? old->comm() : nullptr, size, id.empty() ? nullptr : &unpacked,
                              rank, comm, config);
    }));
}

c10::intrusive_ptr<Backend> shrink(const py::object &given, const Backend &old,
                                   const std::vector<int> &excluded, bool aborts)
{
    Recipe recipe(given);

    return recipe.backend_on(recipe.connect([&](weft_comm **comm, const weft_config *config) {
        return weft_comm_shrink(old.comm(), excluded.data(), static_cast<int>(excluded.size()),
                                comm, config, aborts ? WEFT_SHRINK_ABORT : 0);
    }));
}

c10::intrusive_ptr<Backend> shrink_to_survivors(const py::object &given, const Backend &old)
{
    Recipe recipe(given);
    std::vector<int> old_ranks(old.getSize());
    weft_comm *rest = recipe.connect([&](weft_comm **comm, const weft_config *config) {
        return weft_comm_shrink_to_survivors(old.comm(), comm, old_ranks.data(), config);
    });

    return recipe.backend_on(rest, old_ranks.data());
}

template <typename... Arguments>
BackendPtr make_in_python(const char *function, Backend *parent, const Arguments &...arguments)
{
    py::gil_scoped_acquire held;
    py::object made =
        py::module::import("weft_torch._groups")
            .attr(function)(c10::intrusive_ptr<Backend>::reclaim_copy(parent), arguments...);

    return made.is_none() ? BackendPtr() : made.cast<BackendPtr>();
}

py::object describe(const std::optional<recorder::Shape> &shape)
{
    if (!shape)
        return py::none();
    return py::make_tuple(c10::toString(shape->type), c10::IntArrayRef(shape->sizes).vec());
}

py::list frames_of(torch::CapturedTraceback *traceback)
{
    torch::SymbolizedTracebacks symbols = torch::symbolize({ traceback });
    py::list frames;

    for (uint64_t index : symbols.tracebacks.at(0)) {
        const auto &frame = symbols.all_frames[index];
        frames.append(py::make_tuple(frame.funcname, frame.filename, frame.lineno));
    }
    return frames;
}

// As weft_torch._recorder's Group and Entry.
py::tuple recorded_calls(bool with_frames)
{
    recorder::Snapshot snapshot = recorder::snapshot();
    py::list groups, entries;

    for (const auto &each : snapshot.groups)
        groups.append(py::make_tuple(each.name, each.description, each.ranks, each.last_enqueued,
                                     each.last_completed));
    for (const auto &each : snapshot.entries)
        entries.append(py::make_tuple(
            each.group, each.title, each.collective, each.sequence, each.created_ns,
            each.timeout_ms, describe(each.input), describe(each.output), each.thread,
            with_frames && each.traceback ? frames_of(each.traceback.get()) : py::list(),
            each.outcome != recorder::Outcome::kOpen,
            each.outcome == recorder::Outcome::kCompleted));
    return py::make_tuple(groups, entries);
}

// A program that crashes waits for nobody. One that ends well finishes its callbacks.
void at_python_exit(bool has_crashed)
{
    py::gil_scoped_release released;

    if (has_crashed)
        Communicator::revoke_all();
    begin_exit();
    std::atexit(Communicator::close_all);
}

} // namespace

BackendPtr Backend::split(const StorePtr &store, const std::vector<int> &ranks,
                          const OptionsPtr &options)
{
    return make_in_python("split", this, store, ranks, options);
}

BackendPtr Backend::merge(const StorePtr &store, const OptionsPtr &options, const int &rank,
                          const int &size)
{
    return make_in_python("merge", this, store, rank, size, options);
}

BackendPtr Backend::shrink(const std::vector<int64_t> &excluded, int flags,
                           const OptionsPtr &options)
{
    return make_in_python("shrink", this, excluded, flags, options);
}

} // namespace weft_torch

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module)
{
    using namespace weft_torch;
    using torch::wrap_pybind_function;

    if (!py::detail::get_type_info(typeid(c10d::Backend::Options))) // as in PyTorch 2.5
        py::class_<c10d::Backend::Options, OptionsPtr>(module, "_BaseOptions")
            .def_readwrite("_timeout", &c10d::Backend::Options::timeout);
    py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(module, "Options")
        .def(py::init<std::string, std::string, milliseconds>())
        .def_readwrite("_settings", &Options::settings)
        .def("__deepcopy__", [](const Options &self, const py::object &) { return self.clone(); });
    py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
        .def_property_readonly("options", &Backend::getBackendOptions)
        .def_property_readonly("group_name", &Backend::getGroupUid)
        .def_property("global_ranks", &Backend::global_ranks, &Backend::set_global_ranks)
        .def("failed_ranks", &Backend::failed_ranks)
        .def("abort", &Backend::abort)
        .def("_set_default_timeout", &Backend::setTimeout);

    module.def("unique_id", wrap_pybind_function(unique_id));
    module.def("idle_id", wrap_pybind_function(idle_id));
    module.def("create", wrap_pybind_function(create));
    module.def("grow", wrap_pybind_function(grow));
    module.def("shrink", wrap_pybind_function(shrink));
    module.def("shrink_to_survivors", wrap_pybind_function(shrink_to_survivors));
    module.def("enable_recorder", recorder::enable);
    module.def("recorded_calls", recorded_calls);
    module.def("at_python_exit", at_python_exit);
}
