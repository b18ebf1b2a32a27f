/*
 * How the two ends of a connection show each other that they hold the listener's secret, without
 * sending it. Each message ends in a code (keyed BLAKE2b) over everything before it.
 *
 *   dialer     opening   a nonce, and the address that it has dialed
 *   listener   answer    a nonce
 *   dialer     proof
 *
 * A stranger that is dialed gets only an opening. It cannot answer that, nor replay it to the end,
 * since the listener's nonce is new. Nor can it relay the messages to the real listener, which
 * checks that it was itself reached at the address in the opening.
 */
#ifndef WEFT_BASE_HANDSHAKE_H
#define WEFT_BASE_HANDSHAKE_H

#include <weft/component.h>

#define WEFT_SECRET_BYTES sizeof(((struct weft_address *)0)->secret)
#define WEFT_NONCE_BYTES 16
#define WEFT_CODE_BYTES 32

/** The three messages, in the order in which they are sent. */
struct weft_handshake {
    struct {
        uint8_t nonce[WEFT_NONCE_BYTES];
        uint8_t ip[16];
        uint64_t
            stack; /* the dialer's weft_network_stack_key(), if that address is its own; or 0 */
        uint8_t code[WEFT_CODE_BYTES];
    } opening;
    struct {
        uint8_t nonce[WEFT_NONCE_BYTES];
        uint8_t code[WEFT_CODE_BYTES];
    } answer;
    uint8_t proof[WEFT_CODE_BYTES];
};

/** Fill in the opening, for a connection to @p ip. */
weft_status weft_handshake_open(struct weft_handshake *handshake,
                                const struct weft_address *address, const uint8_t ip[16],
                                bool is_own_ip);

/** Check the opening that has come on @p fd, and fill in the answer. WEFT_REMOTE_ERROR: a stranger.
 */
weft_status weft_handshake_answer(struct weft_handshake *handshake,
                                  const struct weft_address *address, int fd);

/** Check the answer, and fill in the proof. False for a stranger. */
bool weft_handshake_prove(struct weft_handshake *handshake, const struct weft_address *address);

bool weft_handshake_is_proved(const struct weft_handshake *handshake,
                              const struct weft_address *address);

/** Give @p address, which has its port, a secret made from @p text. Each guess at it costs as much.
 */
weft_status weft_derive_secret(struct weft_address *address, const char *text);

#endif
