/* The drop-ins and plugins load from wherever people put them, without `weft run`. */
#include <dlfcn.h>

#include "harness/side_by_side.h"

/* Each leaves the file to load at here/NAME. $file is its place in a tree, and $lib the build's. */
static const char *const placements[] = {
    "ln -s $lib/$file here/",
    "cp -L $lib/$file here/",
    "mkdir -p moved/weft-compat; cp -L $lib/libweft.so.0 moved; ln -s $lib/weft moved; "
    "cp -L $lib/$file moved/$file; ln -s ../moved/$file here/",
};

static const char *const files[] = { "weft-compat/libnccl.so.2", "weft-compat/librccl.so.1",
                                     "libnccl-net-weft-tcp.so", "librccl-net-weft-tcp.so" };

static void load(size_t row)
{
    const char *placement = placements[row / LENGTH(files)];
    const char *file = files[row % LENGTH(files)];
    const char *directory = test_format("%s/%zu", test_scratch_dir(), row);
    const char *path = test_format("%s/here/%s", directory, basename(file));
    char id[128];

    REQUIRE(test_run("mkdir -p %s/here; cd %s; lib=%s/lib file=%s; %s", directory, directory,
                     test_build_dir(), file, placement)
                .status == 0);
    void *library = dlopen(path, RTLD_NOW);
    if (!CHECKF(library, "%s: %s", placement, dlerror()))
        return;
    if (strstr(placement, "moved"))
        CHECK_HAS(test_read("/proc/self/maps"), "/moved/libweft.so.0");
    int (*get_id)(void *) = (int (*)(void *))dlsym(library, "ncclGetUniqueId");
    if (get_id) {
        CHECK(get_id(id) == 0);
        return;
    }
    setenv("NCCL_NET_PLUGIN", path, 1);
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id own;
    weft_comm *comm;
    config.settings = "{'net': {'select': 'nccl'}}";
    REQUIRE_OK(weft_get_unique_id(&own));
    REQUIRE_OK(weft_comm_init_rank_config(&comm, 1, own, 0, &config));
    CHECK_STATUS(weft_comm_destroy(comm), WEFT_OK);
}

TEST(abi, a_link_to_a_drop_in_or_plugin_loads_and_so_does_a_copy)
{
    run_side_by_side(LENGTH(placements) * LENGTH(files), load);
}
