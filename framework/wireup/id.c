#include "wireup/id.h"

#include <netdb.h>

#include "base/handshake.h"
#include "base/log.h"
#include "base/socket.h"
#include "loader/runtime.h"
#include "wireup/release.h"
#include "wireup/rendezvous.h"
#include "wireup/wireup.h"

_Static_assert(sizeof(struct weft_id) <= WEFT_UNIQUE_ID_BYTES, "an id must fit");

/* @p shared_text is what ranks derive the id from, or NULL. */
static void pack(const struct weft_address *address, const char *shared_text,
                 weft_unique_id *packed)
{
    struct weft_id id = { .magic = WEFT_ID_MAGIC,
                          .release = WEFT_VERSION_CODE,
                          .opened_by_rank_0 = shared_text != NULL,
                          .first_release_mark =
                              shared_text ? weft_first_release_mark(shared_text) : 0 };

    memcpy(&id.rendezvous, address, sizeof(*address));
    memset(packed, 0, sizeof(*packed));
    memcpy(packed, &id, sizeof(id));
}

weft_status weft_id_read(const weft_unique_id *packed, struct weft_id *id)
{
    memcpy(id, packed, sizeof(*id));
    if (id->magic != WEFT_ID_MAGIC || id->rendezvous.count < 1 ||
        id->rendezvous.count > WEFT_MAX_ADDRESSES)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the id is not from weft_get_unique_id; pass all of its %d bytes to every "
                         "rank",
                         WEFT_UNIQUE_ID_BYTES);
    return WEFT_OK;
}

weft_status weft_id_open(const struct weft_runtime *runtime, weft_unique_id *id)
{
    struct weft_address address;

    weft_status status =
        weft_address_make(runtime->interfaces, runtime->services.interface_count, 0, &address);
    if (status == WEFT_OK)
        status = weft_rendezvous_open(&address, 0);
    if (status == WEFT_OK)
        pack(&address, NULL, id);
    return status;
}

void weft_id_dismiss(const weft_unique_id *id)
{
    struct weft_wireup wireup = { .joined = false };

    if (weft_id_read(id, &wireup.id) == WEFT_OK && !wireup.id.opened_by_rank_0)
        weft_wireup_dismiss(&wireup);
}

weft_status weft_get_unique_id_with(weft_unique_id *id, const char *settings)
{
    struct weft_runtime *runtime;

    if (!id)
        return weft_report_null("weft_get_unique_id", "id");
    weft_status status = weft_runtime_load(settings, &runtime);
    if (status == WEFT_OK)
        status = weft_runtime_find_interfaces(runtime);
    if (status == WEFT_OK)
        status = weft_id_open(runtime, id);
    weft_runtime_free(runtime);
    return weft_report(status);
}

weft_status weft_get_unique_id(weft_unique_id *id)
{
    return weft_get_unique_id_with(id, NULL);
}

/*
 * Many hosts resolve their own name to loopback, where no peer can reach them. A second address
 * makes rank 0 listen on all of its interfaces.
 */
static void listen_everywhere_unless_local(const char *host, struct weft_address *address)
{
    if (strcmp(host, "localhost") != 0 && strncmp(host, "127.", 4) != 0 && strcmp(host, "::1") != 0)
        memcpy(address->ips[address->count++], address->ips[0], sizeof(address->ips[0]));
}

weft_status weft_get_unique_id_at(weft_unique_id *id, const char *host, int port,
                                  const char *secret)
{
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    struct weft_address address;

    if (!id || !host || !secret)
        return weft_report_null(__func__, "id, host or secret");
    if (port < 1 || port > UINT16_MAX)
        return weft_report(
            weft_fail(WEFT_INVALID_ARGUMENT, 0, "port %d is not from 1 to 65535", port));
    int error = getaddrinfo(host, NULL, &hints, &found);
    if (error)
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "cannot resolve \"%s\" (%s); give rank 0's name or address",
                                     host, gai_strerror(error)));

    memset(&address, 0, sizeof(address));
    address.port = (uint16_t)port;
    for (struct addrinfo *each = found; each && address.count < WEFT_MAX_ADDRESSES;
         each = each->ai_next)
        weft_ip_from_sockaddr(each->ai_addr, address.ips[address.count++]);
    freeaddrinfo(found);
    if (address.count == 1)
        listen_everywhere_unless_local(host, &address);

    weft_status status = weft_derive_secret(&address, secret);
    if (status == WEFT_OK)
        pack(&address, secret, id);
    return weft_report(status);
}
