/* Jobs that mix releases. The stand-ins for 0.1.0 send what a build of it was seen to send. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/interfaces.h"
#include "diagnosis/status_page.h"
#include "harness/meet.h"
#include "wireup/id.h"
#include "wireup/wire.h"

#define PORT 7000 /* in a namespace of the test's own */
#define SHARED_TEXT "the job's secret"
#define SETTINGS "{'wait': {'init_timeout': 30}}"
#define THIS_RELEASE "runs " WEFT_VERSION "; install the same release everywhere"

/* What 0.1.0 derives from SHARED_TEXT. */
static const uint8_t old_secret[16] = { 0x30, 0x94, 0x1e, 0xaf, 0xef, 0x1a, 0x84, 0x73,
                                        0x74, 0x07, 0x65, 0x89, 0x4d, 0xd0, 0x6b, 0xa2 };

struct old_frame {
    uint32_t kind, from, status, bytes, sequence;
    char text[512];
};

static int open_socket(bool listens)
{
    struct sockaddr_in address = { AF_INET, htons(PORT), { htonl(INADDR_LOOPBACK) }, { 0 } };
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (listens)
        REQUIRE(bind(fd, (void *)&address, sizeof(address)) == 0 && listen(fd, 8) == 0);
    else
        AWAIT(connect(fd, (void *)&address, sizeof(address)) == 0);
    return fd;
}

static void expect_old_failure(int fd)
{
    struct old_frame frame = { 0 };

    REQUIRE(recv(fd, &frame, offsetof(struct old_frame, text), MSG_WAITALL) > 0);
    CHECK(frame.kind == 3 && frame.status == WEFT_INVALID_USAGE);
    REQUIRE(frame.bytes < sizeof(frame.text) && recv(fd, frame.text, frame.bytes, MSG_WAITALL) > 0);
    CHECK_HAS(frame.text, "runs Weft 0.1.0, but");
    close(fd);
}

static void derive_id(struct rank *self)
{
    REQUIRE_OK(weft_get_unique_id_at(&self->id, "127.0.0.1", PORT, SHARED_TEXT));
}

static void set_release(weft_unique_id *id, uint16_t release)
{
    memcpy(id->internal + 4, &release, sizeof(release));
}

static void expect_mix(struct rank *self, const char *words)
{
    CHECK_FAILS(job_create(self, SETTINGS), WEFT_INVALID_USAGE, words);
    CHECK_HAS(weft_get_last_error(NULL), THIS_RELEASE);
}

static void run_in_own_network(int nranks, void (*run)(struct rank *self))
{
    namespace_enter(namespace_create());
    job_run((struct job){ .nranks = nranks, .run = run, .creates_itself = true });
}

static void take_a_later_id(struct rank *self)
{
    if (self->rank == 1)
        set_release(&self->id, 30105);
    expect_mix(self, "the process that made the id runs Weft 3.1.5");
    meet_outside_weft(self); /* the rendezvous ends with rank 0's process */
}

TEST(releases, all_ranks_hear_that_one_has_the_id_of_another)
{
    job_run((struct job){ .nranks = 3,
                          .run = take_a_later_id,
                          .argument = test_shared(sizeof(int)),
                          .creates_itself = true });
}

static void join_as_a_later_release(struct rank *self)
{
    struct {
        uint32_t release;
        char host[68], more[500];
    } join = { .release = 201 + WEFT_VERSION_CODE, .host = "node7" };
    struct weft_frame_header header = { .kind = WEFT_FRAME_JOIN, .from = 1, .bytes = sizeof(join) };
    struct weft_frame *reply = NULL;
    struct weft_wire wire;
    struct weft_id id;

    derive_id(self);
    if (self->rank == 0) {
        expect_mix(self, "rank 1 on node7 runs Weft 0.");
        return;
    }
    REQUIRE_OK(weft_id_read(&self->id, &id));
    close(open_socket(false));
    REQUIRE_OK(weft_wire_dial(&wire, &id.rendezvous));
    REQUIRE_OK(weft_wire_queue(&wire, header, &join));
    AWAIT(weft_wire_pump(&wire, &reply) != WEFT_IN_PROGRESS);
    REQUIRE(reply && reply->header.kind == WEFT_FRAME_FAILED);
    CHECK_HAS(reply->data, THIS_RELEASE);
    free(reply);
    weft_wire_close(&wire);
}

TEST(releases, ranks_that_derive_their_id_compare_as_they_join)
{
    run_in_own_network(2, join_as_a_later_release);
}

static void dial_as_the_first_release(struct rank *self)
{
    char greeting[5] = "";

    derive_id(self);
    if (self->rank == 0) {
        expect_mix(self, "a rank at 127.0.0.1 runs Weft 0.1.0");
        return;
    }
    int fd = open_socket(false);
    send(fd, old_secret, sizeof(old_secret), 0);
    recv(fd, greeting, 4, MSG_WAITALL);
    CHECK_HAS(greeting, "weft");
    expect_old_failure(fd);
}

TEST(releases, a_rank_of_the_first_is_named_and_told)
{
    run_in_own_network(2, dial_as_the_first_release);
}

/* Returns the first connection that has the secret, and hangs up on all others. */
static int accept_as_the_first_release(int listener, const uint8_t wanted[16])
{
    for (;;) {
        uint8_t secret[16] = { 0 };
        int fd = accept(listener, NULL, NULL);
        if (recv(fd, secret, 16, MSG_WAITALL) == 16 && memcmp(secret, wanted, 16) == 0)
            return fd;
        shutdown(fd, SHUT_RDWR);
        close(fd);
    }
}

static void meet_an_old_rank_0(struct rank *self)
{
    derive_id(self);
    if (self->rank == 0) {
        close(accept_as_the_first_release(open_socket(true), old_secret));
        return;
    }
    expect_mix(self, "rank 0 runs Weft 0.1.0");
    send(open_socket(false), old_secret, sizeof(old_secret), 0); /* which ends the stand-in */
}

TEST(releases, a_rank_0_of_the_first_is_known_without_sending_it_a_secret)
{
    run_in_own_network(2, meet_an_old_rank_0);
}

static void take_an_old_id(struct rank *self)
{
    struct weft_id id;

    derive_id(self);
    set_release(&self->id, 2);
    REQUIRE_OK(weft_id_read(&self->id, &id));
    if (self->rank == 0) {
        expect_old_failure(accept_as_the_first_release(open_socket(true), id.rendezvous.secret));
        return;
    }
    close(open_socket(false));
    expect_mix(self, "the process that made the id runs Weft 0.1.0");
}

TEST(releases, the_maker_of_an_id_of_the_first_is_told)
{
    run_in_own_network(2, take_an_old_id);
}

/* As a proxy does while it has nothing to connect to. */
static void hang_up_after_a_time(struct rank *self)
{
    derive_id(self);
    if (self->rank == 0) {
        int listener = open_socket(true);
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
        for (int dials = 0; dials < 7; dials++) {
            int fd = accept(listener, NULL, NULL);
            weft_sleep(0.15);
            shutdown(fd, SHUT_RDWR);
            close(fd);
        }
        close(listener);
    }
    REQUIRE_OK(job_create(self, SETTINGS));
}

TEST(releases, a_proxy_that_hangs_up_is_waited_out)
{
    run_in_own_network(2, hang_up_after_a_time);
}

TEST(releases, status_names_a_process_whose_page_it_cannot_read)
{
    struct weft_page_header header = { .magic = WEFT_STATUS_PAGE_MAGIC,
                                       .version = WEFT_STATUS_PAGE_VERSION + 1 };
    int fd = memfd_create(WEFT_STATUS_PAGE_NAME, MFD_CLOEXEC);
    const char *wanted = test_format("process %d: it runs another release of Weft", getpid());

    REQUIRE(write(fd, &header, sizeof(header)) == sizeof(header));
    CHECK_HAS(test_run("$weft status").out, wanted);
    CHECK_HAS(test_run("$weft status %d --job", getpid()).out, wanted);
    const char *own = test_run("$weft status %d", getpid()).out;
    CHECK_HAS(own, wanted);
    CHECK(!strstr(own, "no communicator"));
    close(fd);
}
