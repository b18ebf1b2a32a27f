#ifndef WEFT_TESTS_VERBS_INTERNAL_H
#define WEFT_TESTS_VERBS_INTERNAL_H

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "doubles/verbs/double.h"

#define DOUBLE_OBJECTS 65536
#define EXPORT __attribute__((visibility("default")))

/* Each verb is exported under its real name, which the header may have taken for a macro. */
#define VERB(name, type, parameters)                                                               \
    EXPORT type double_##name parameters __asm__(#name);                                           \
    type double_##name parameters

extern struct verbs_double verbs_double;
extern pthread_mutex_t double_lock;
extern struct ibv_device double_devices[DOUBLE_DEVICES];

/** Sets errno if so. */
bool double_fails(const char *verb);
int double_device_of(const struct ibv_context *context);

/** Give @p object a number in @p table. Numbers are not reused soon, so a stale one is caught. */
uint32_t double_enter(void **table, void *object, int *count);
int double_leave(void **table, uint32_t number, void *object, int *count);

/* These five are called under the lock. */
double double_wire_send(int device, uint32_t qp, size_t bytes); /* returns a mark */
bool double_wire_has_passed(int device, double mark);
bool double_may_access(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t bytes,
                       unsigned access);
void double_dma_write(uint32_t key, char *to, const char *from, size_t bytes);
void double_dma_read(uint32_t key);

int double_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int double_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int double_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions);

#endif
