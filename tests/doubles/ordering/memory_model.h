/* What the double's blocks, and the compiler's calls at each access, tell the memory model. */
#ifndef WEFT_TESTS_ORDERING_MEMORY_MODEL_H
#define WEFT_TESTS_ORDERING_MEMORY_MODEL_H

/* This comes first, since the platform's header looks at it. */
#include "doubles/ordering/primitives.h"

#include "doubles/gpu/streams.h"

/* On the stream's thread. The kernel that it returns is for model_begin_block(). */
struct model_kernel *model_begin_kernel(struct launch_origin origin, unsigned blocks);
void model_end_kernel(struct model_kernel *kernel);

/* On the block's thread. Accesses to its @p stacks are not followed. */
void model_begin_block(struct model_kernel *kernel, const void *stacks, size_t bytes);
void model_end_block(void);
void model_open_barrier(void);

/* Just before an access. @p code is the address of the kernel's call. */
void model_read(const void *from, size_t bytes, const void *code);
void model_write(void *to, size_t bytes, const void *code);
void model_read_volatile(const volatile void *from, size_t bytes);
void model_write_volatile(volatile void *to, size_t bytes, const void *code);

/* Around an atomic read-modify-write. */
void model_begin_update(volatile void *at, size_t bytes);
void model_end_update(volatile void *at, size_t bytes, bool has_stored, const void *code);

/**
 * Whether the fence or poll at @p site is to have its effect: it has none if GPU_DOUBLE_OMITS names
 * it. Each site that is reached adds a line to the file that GPU_DOUBLE_SITES names.
 */
bool site_is_kept(const char *site);

#endif
