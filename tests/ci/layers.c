/* .ci/layers.sh, on a small tree with one violation planted at a time. */
#include "harness/harness.h"

static struct command_result check_after(const char *plant)
{
    return test_run(
        "check=$PWD/.ci/layers.sh && cd \"$(mktemp -dp %s)\" && "
        "put() { mkdir -p ${1%%/*} obj/${1%%/*} && echo \"$2\" >>$1; } && "
        "use() { put $1 \"#include $2\"; } && "
        "for file in include/weft/weft.h framework/base/log.h framework/comm/comm.h "
        "  components/common/shm/segment.h components/net_ib/qp.h components/dda/gate.h; do put "
        "$file ''; done && "
        "use framework/comm/comm.h '\"base/log.h\"' && use framework/base/log.h '<weft/weft.h>' && "
        "use components/dda/gate.h '\"common/shm/segment.h\"' && "
        "use components/net_ibcast/cast.h '\"net_ib/qp.h\"' && "
        "put components/coll_x/component.c '#if 0\n { WEFT_REDUCE, \"ring\" },\n"
        "struct weft_component weft_component_coll_x = {\n .name = \"x\",\n#endif' && "
        "put framework/base/a.c 'void b(void); void a(void) { b(); }' && "
        "put framework/base/b.c 'void b(void) {}' && %s && "
        "for file in $(find framework components -name '*.c'); do cc -c $file -o obj/${file%%c}o; "
        "done && "
        "$check obj",
        test_scratch_dir(), plant);
}

TEST(layers, the_check_refuses_each_planted_violation)
{
    static const struct {
        const char *plant, *message;
    } rows[] = {
        { "use framework/base/x.h '\"comm/comm.h\"'",
          "base/x.h:1: includes framework/comm/comm.h; base/ may use only" },
        { "use framework/base/x.h '<comm/comm.h>'", "base/ may use only" },
        { "use framework/base/x.h '\"../comm/comm.h\"'", "base/ may use only" },
        { "use framework/misc/x.h '\"base/log.h\"'", "give the new folder its place" },
        { "use framework/api/x.h '\"../../components/dda/gate.h\"'",
          "the framework includes nothing" },
        { "use components/dda/host/x.h '\"base/log.h\"'", "a component includes only" },
        { "use components/dda/x.h '\"net_ib/qp.h\"'", "a component includes only" },
        { "use components/common/shm/x.h '\"dda/gate.h\"'", "a component includes only" },
        { "use include/weft/x.h '\"base/log.h\"'", "a public header includes only" },
        { "use components/dda/x.h '\"gate.h\"' && use components/dda/gate.h '\"dda/x.h\"'",
          "gate.h: includes components/dda/x.h in a circle" },
        { "put framework/base/b.c 'void c(void); void d(void) { c(); }' && "
          "put framework/base/c.c 'void a(void); void c(void) { a(); }'",
          "c.c: uses a of framework/base/a.c in a circle" },
        { "put components/dda/a.c 'void b(void); void a(void) { b(); }' && "
          "put components/dda/host/b.c 'void a(void); void b(void) { a(); }'",
          "dda/a.c: uses b of components/dda/host/b.c in a circle" },
        { "put framework/api/x.h 'is(\"x\")'", "api/x.h:1:\"x\" names a component" },
        { "put framework/api/x.h 'find(\"coll.x.limit\")'", "names a component" },
        { "put framework/api/x.h '/* for coll_x */'", "coll_x names a component" },
        { "put framework/api/x.h 'is(\"ring\")'", "\"ring\" names a component, an algorithm" },
        { "put framework/api/x.h 'is(\"gfx942\")'", "or a GPU architecture" },
        { "put framework/api/x.h 'starts_with(\"sm_\")'", "or a GPU architecture" },
    };
    struct command_result result = check_after("true");

    CHECKF(result.status == 0 && !*result.err, "%s", result.err);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        result = check_after(rows[i].plant);
        CHECKF(result.status == 1 && strstr(result.err, rows[i].message), "%s: %s", rows[i].plant,
               result.err);
    }
}
