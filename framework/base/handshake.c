#include "base/handshake.h"

#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "base/interfaces.h"
#include "base/log.h"
#include "base/system.h"

#define DERIVATION_BYTES (4 << 20) /* a few milliseconds, which every rank pays for an id */
#define DERIVATION_PASSES 1

/* Codes cover texts of three different lengths, so none can stand in for another. */
#define OPENING_CODE offsetof(struct weft_handshake, opening.code)
#define ANSWER_CODE offsetof(struct weft_handshake, answer.code)
#define PROOF_CODE offsetof(struct weft_handshake, proof)

static bool has_started;

static void start_library(void)
{
    has_started = sodium_init() >= 0;
}

/* libsodium would abort for lack of random numbers, so Weft asks for some first. */
static weft_status make_nonce(uint8_t nonce[WEFT_NONCE_BYTES])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    weft_status status = weft_random(nonce, WEFT_NONCE_BYTES);
    if (status != WEFT_OK)
        return status;
    pthread_once(&once, start_library);
    return has_started ? WEFT_OK : weft_fail(WEFT_SYSTEM_ERROR, 0, "libsodium does not start");
}

static void compute_code(const struct weft_handshake *handshake, size_t offset,
                         const struct weft_address *address, uint8_t code[WEFT_CODE_BYTES])
{
    crypto_generichash(code, WEFT_CODE_BYTES, (const uint8_t *)handshake, offset, address->secret,
                       WEFT_SECRET_BYTES);
}

static bool has_right_code(const struct weft_handshake *handshake, size_t offset,
                           const struct weft_address *address)
{
    uint8_t code[WEFT_CODE_BYTES];

    compute_code(handshake, offset, address, code);
    return crypto_verify_32(code, (const uint8_t *)handshake + offset) == 0;
}

weft_status weft_handshake_open(struct weft_handshake *handshake,
                                const struct weft_address *address, const uint8_t ip[16],
                                bool is_own_ip)
{
    weft_status status = make_nonce(handshake->opening.nonce);

    if (status != WEFT_OK)
        return status;
    memcpy(handshake->opening.ip, ip, sizeof(handshake->opening.ip));
    handshake->opening.stack = is_own_ip ? weft_network_stack_key() : 0;
    compute_code(handshake, OPENING_CODE, address, handshake->opening.code);
    return WEFT_OK;
}

/* An address that stands twice is the only one of a name that the user gave. It may be translated.
 */
static bool is_only_name(const struct weft_address *address, const uint8_t ip[16])
{
    return address->count == 2 && memcmp(address->ips[0], ip, 16) == 0 &&
           memcmp(address->ips[1], ip, 16) == 0;
}

/* Every host has some addresses, such as loopback's. Those count only on the dialer's own. */
static bool has_come_directly(const struct weft_handshake *handshake,
                              const struct weft_address *address, int fd)
{
    uint64_t stack = handshake->opening.stack ? weft_network_stack_key() : 0;
    char texts[2][INET6_ADDRSTRLEN];
    uint8_t own[16];

    if (!weft_ips_of_socket(fd, own, (uint8_t[16]){ 0 }))
        return false;
    if ((!stack || stack == handshake->opening.stack) &&
        (memcmp(own, handshake->opening.ip, 16) == 0 ||
         is_only_name(address, handshake->opening.ip)))
        return true;
    weft_log(WEFT_LOG_WARN,
             "a connection that a rank made to %s has been passed on to %s here, and is refused; "
             "if address translation did that, give the ranks addresses that need none",
             weft_ip_text(handshake->opening.ip, texts[0]), weft_ip_text(own, texts[1]));
    return false;
}

weft_status weft_handshake_answer(struct weft_handshake *handshake,
                                  const struct weft_address *address, int fd)
{
    weft_status status = make_nonce(handshake->answer.nonce);

    if (status != WEFT_OK)
        return status;
    if (!has_right_code(handshake, OPENING_CODE, address) ||
        !has_come_directly(handshake, address, fd))
        return WEFT_REMOTE_ERROR;
    compute_code(handshake, ANSWER_CODE, address, handshake->answer.code);
    return WEFT_OK;
}

bool weft_handshake_prove(struct weft_handshake *handshake, const struct weft_address *address)
{
    if (!has_right_code(handshake, ANSWER_CODE, address))
        return false;
    compute_code(handshake, PROOF_CODE, address, handshake->proof);
    return true;
}

bool weft_handshake_is_proved(const struct weft_handshake *handshake,
                              const struct weft_address *address)
{
    return has_right_code(handshake, PROOF_CODE, address);
}

/* Ranks may know rank 0 by different names, so the port is all the salt that they share. */
weft_status weft_derive_secret(struct weft_address *address, const char *text)
{
    char salt[crypto_pwhash_argon2id_SALTBYTES] = "";

    weft_status status = make_nonce((uint8_t[WEFT_NONCE_BYTES]){ 0 });
    if (status != WEFT_OK)
        return status;
    snprintf(salt, sizeof(salt), "weft id %d", address->port);
    return crypto_pwhash_argon2id(address->secret, WEFT_SECRET_BYTES, text, strlen(text),
                                  (const uint8_t *)salt, DERIVATION_PASSES, DERIVATION_BYTES,
                                  crypto_pwhash_argon2id_ALG_ARGON2ID13) == 0
               ? WEFT_OK
               : weft_fail_memory();
}
