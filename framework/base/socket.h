/*
 * TCP connections that only the holder of an address can make or accept. Both ends show that they
 * have its secret (handshake.h), and anything else is dropped. No call blocks.
 */
#ifndef WEFT_BASE_SOCKET_H
#define WEFT_BASE_SOCKET_H

#include <poll.h>
#include <weft/component.h>

/* The most descriptors that a listener or a dialer asks to have polled. */
#define WEFT_LISTENER_FDS 65
#define WEFT_DIALER_FDS WEFT_MAX_ADDRESSES

/**
 * A new secret, port 0, and addresses from a list of weft_list_interfaces(), @p preferred first.
 */
weft_status weft_address_make(const struct weft_interface *interfaces, int count, int preferred,
                              struct weft_address *address);

/** Listen at @p address. If its port is 0, it gets a free one. */
weft_status weft_listener_open(struct weft_address *address, struct weft_listener **listener);

/** Listen at a new @p address, for connections by @p interface alone. */
weft_status weft_listener_open_on(const struct weft_interface *interface,
                                  struct weft_address *address, struct weft_listener **listener);

/** WEFT_IN_PROGRESS until a dialer has shown the secret. */
weft_status weft_listener_accept(struct weft_listener *listener, int *fd);

/** Take out a connection that has sent only a secret's length, starting with @p mark; or -1. */
int weft_listener_take_marked(struct weft_listener *listener, uint64_t mark);

int weft_listener_watch(const struct weft_listener *listener, struct pollfd *fds);
void weft_listener_close(struct weft_listener *listener);

/** From now on, dialers wait out an outage of at least @p seconds. */
void weft_dialers_outlast(double seconds);

/** Tries the addresses in order, starting the next when one fails or is slow. */
weft_status weft_dialer_open(const struct weft_address *address, struct weft_dialer **dialer);
weft_status weft_dialer_open_on(const struct weft_interface *interface,
                                const struct weft_address *address, struct weft_dialer **dialer);

/**
 * As weft_dialer_open(), but a host with no route to it is tried again, as long as a silent one.
 */
weft_status weft_dialer_open_patient(const struct weft_address *address,
                                     struct weft_dialer **dialer);

void weft_dialer_from(struct weft_dialer *dialer, const struct weft_interface *interface);

/** WEFT_IN_PROGRESS until a listener has shown the secret; WEFT_REMOTE_ERROR, listing each address,
 * when all failed. */
weft_status weft_dialer_test(struct weft_dialer *dialer, int *fd);
int weft_dialer_watch(const struct weft_dialer *dialer, struct pollfd *fds);
void weft_dialer_close(struct weft_dialer *dialer);

/** The socket that the peer's kernel has accepted, while its answer is awaited; or -1. */
int weft_dialer_connected_socket(const struct weft_dialer *dialer);

/** Whether the peer shares this process's network namespace. */
bool weft_dialer_is_local(const struct weft_dialer *dialer);

/** Whether the peer's host, or a firewall, has answered that it has no such listener. */
bool weft_dialer_was_refused(const struct weft_dialer *dialer);

/** Whether it has reached a listener, which has hung up without an answer. */
bool weft_dialer_was_dropped(const struct weft_dialer *dialer);

/** Whether it has failed as it would with a link down, so that another dial may yet succeed. */
bool weft_dialer_met_outage(const struct weft_dialer *dialer);

/** A non-blocking TCP socket that neither fork nor exec passes on, or -1. */
int weft_socket_open(int family);

/** For an option whose failure does no harm. */
void weft_socket_set(int fd, int level, int option, int value);

/** Send and receive by @p interface alone, or warn that the kernel does not allow it. */
void weft_socket_bind_device(int fd, const struct weft_interface *interface);

/** Small messages leave at once, and a host that vanishes is noticed within a minute. */
void weft_socket_tune(int fd);

/** End the connection if the peer's kernel answers nothing for @p seconds. */
void weft_socket_limit_silence(int fd, double seconds);

/** Seconds since the peer's kernel was last heard. */
double weft_socket_silence(int fd);

/** End the connection with a reset, unless it has ended. The descriptor stays open. */
void weft_socket_break(int fd);

/** That, and close it. */
void weft_socket_reset(int fd);

/** Ends the connection even if a forked child holds the descriptor. */
void weft_socket_close(int fd);

#endif
