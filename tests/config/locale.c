/* Turkish has a decimal comma, and an "I" that is not the capital of "i". */
#include <ctype.h>
#include <locale.h>
#include <unistd.h>
#include <weft/configured.h>
#include <weft/inspect.h>

#include "harness/job.h"

static void speak_turkish(void)
{
    if (test_run("localedef -i tr_TR -f ISO-8859-9 %s/tr_TR", test_scratch_dir()).status != 0)
        test_skip("localedef cannot make a Turkish locale; install Debian's package locales");
    setenv("LOCPATH", test_scratch_dir(), 1);
    REQUIRE(setlocale(LC_ALL, "tr_TR") && tolower('I') != 'i');
}

static void check_json(weft_status status, char **text, const char *words)
{
    REQUIRE_OK(status);
    json_object *json = json_tokener_parse(*text);
    CHECKF(json, "it is not JSON: %.200s", *text);
    CHECK_HAS(*text, words);
    json_object_put(json);
    free(*text);
}

static void call_by_name(struct rank *self)
{
    struct weft_call_config config = { sizeof(config), "CHAIN", .is_required = true };
    int data[2] = { 0 };
    char *text;

    REQUIRE_OK(weft_all_reduce(data, data, 2, WEFT_INT32, WEFT_SUM, self->comm, NULL));
    CHECK_HAS(job_last_algorithm(self->comm), "plan/ring");
    REQUIRE_OK(weft_collective_with(WEFT_BROADCAST, data, data, 2, WEFT_INT32, WEFT_SUM, 0,
                                    self->comm, NULL, &config));
    CHECK_HAS(job_last_algorithm(self->comm), "plan/chain");
    check_json(weft_inspect_process(getpid(), &text), &text, "\"seconds\": 0.");
    CHECK_HAS(test_format("%.1f", 0.5), "0,5");
}

TEST(locale, settings_names_and_json_mean_the_same_in_turkish)
{
    const char *machine =
        test_format("%s/tests/source/tests/topo/machines/mi300x.xml", test_build_dir());
    char *topology;
    char *text;

    REQUIRE_OK(weft_inspect_topology(machine, &topology));
    speak_turkish();
    check_json(weft_inspect_topology(machine, &text), &text, topology);
    free(topology);

    setenv("NCCL_ALGO", "ALLREDUCE:RING", 1);
    setenv("NCCL_P2P_LEVEL", "pix", 1);
    setenv("WEFT_WAIT_WARNING", "2.5", 1);
    setenv("WEFT_ENGINE_MESSAGE_BYTES", "0.5 MIB", 1);
    setenv("WEFT_CONFIG", test_write("a.json", "{\"WAIT\": {\"TIMEOUT\": 20.25}}"), 1);
    check_json(weft_inspect_runtime(&text), &text, "\"value\": 20.25");
    job_run((struct job){ .nranks = 2, .run = call_by_name, .as_threads = true });
    CHECKF(!*test_log(), "%s", test_log());
}
