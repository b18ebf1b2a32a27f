/*
 * All that differs between AMD and NVIDIA. Any other target gets blocks of one thread, as which the
 * tests run the kernels on a CPU; so a thread must send all it has to before it waits for anything.
 */
#ifndef WEFT_GPU_PLATFORM_H
#define WEFT_GPU_PLATFORM_H

#include <stdbool.h>

#include "common/gpu/arguments.h"

#define INLINE static inline __attribute__((always_inline))

typedef uint32_t vec __attribute__((vector_size(16), may_alias));
typedef uint64_t line __attribute__((vector_size(16), may_alias));

#if defined(__AMDGCN__) || defined(__NVPTX__)
#define THREADS GPU_THREADS
#define UNROLLED _Pragma("GCC unroll 16")
#define IN_SHARED __attribute__((address_space(3), loader_uninitialized))

INLINE line load_line(const line *from)
{
    return *(const volatile line *)from;
}

INLINE void store_line(line *to, line value)
{
    *(volatile line *)to = value;
}
#endif

#if defined(__AMDGCN__)
#define KERNEL                                                                                     \
    __attribute__((amdgpu_kernel, amdgpu_flat_work_group_size(GPU_THREADS, GPU_THREADS),           \
                   visibility("protected"))) void
#define thread_index() __builtin_amdgcn_workitem_id_x()
#define block_index() __builtin_amdgcn_workgroup_id_x()
#define ticks() __builtin_amdgcn_s_memrealtime()
#define load_relaxed(from) __scoped_atomic_load_n(from, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM)
#define load_acquire(from) __scoped_atomic_load_n(from, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_SYSTEM)
#define store_relaxed(to, value)                                                                   \
    __scoped_atomic_store_n(to, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM)
#define fence_release() __builtin_amdgcn_fence(__ATOMIC_RELEASE, "")
#define relax() __builtin_amdgcn_s_sleep(1)

/* A wave's own stores must be out before another wave's fence can speak for them. */
INLINE void sync_block(void)
{
    __builtin_amdgcn_s_waitcnt(0);
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#elif defined(__NVPTX__)
#define KERNEL __attribute__((nvptx_kernel)) void
#define thread_index() (unsigned)__nvvm_read_ptx_sreg_tid_x()
#define block_index() (unsigned)__nvvm_read_ptx_sreg_ctaid_x()
#define load_relaxed(from) (*(const volatile __typeof__(*(from)) *)(from))
#define store_relaxed(to, value) (*(volatile __typeof__(*(to)) *)(to) = (value))
#define fence_release() __asm__ volatile("fence.acq_rel.sys;" ::: "memory")
#define sync_block() __syncthreads()
#define relax() (void)0

INLINE uint64_t load_acquire(const uint64_t *from)
{
    uint64_t value;
    __asm__ volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

INLINE uint64_t ticks(void)
{
    uint64_t now;
    __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

#else
#define THREADS 1
#define UNROLLED
#define IN_SHARED _Thread_local
#define KERNEL __attribute__((visibility("default"))) void
#define thread_index() 0U
#define load_relaxed(from) __atomic_load_n(from, __ATOMIC_ACQUIRE)
#define load_acquire(from) __atomic_load_n(from, __ATOMIC_ACQUIRE)
#define store_relaxed(to, value) __atomic_store_n(to, value, __ATOMIC_RELEASE)
#define fence_release() (void)0
#define sync_block() (void)0

unsigned block_index(void);
uint64_t ticks(void);
void relax(void);

INLINE line load_line(const line *from)
{
    return (line){ load_relaxed((const uint64_t *)from), load_relaxed((const uint64_t *)from + 1) };
}

INLINE void store_line(line *to, line value)
{
    store_relaxed((uint64_t *)to, value[0]);
    store_relaxed((uint64_t *)to + 1, value[1]);
}
#endif

/** Each thread's turn at the numbers below @p count. */
#define EACH_OF(index, count)                                                                      \
    for (uint32_t index = thread_index(); (index) < (count); (index) += THREADS)

INLINE uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/** One wait. Start it as all zero. */
struct patience {
    uint32_t spins;
    uint64_t since;
};

#define SPINS_PER_LOOK 1024 /* a look crosses the bus */

INLINE bool is_time_to_look(struct patience *patience)
{
    relax();
    return ++patience->spins % SPINS_PER_LOOK == 0;
}

INLINE bool must_give_up(struct patience *patience, struct gpu_watchdog watchdog)
{
    uint64_t now = ticks();

    patience->since = patience->since ? patience->since : now;
    if (load_relaxed(watchdog.abort_flag))
        return true;
    if (!watchdog.spin_limit || now - patience->since < watchdog.spin_limit)
        return false;
    store_relaxed(watchdog.abort_flag, (uint32_t)GPU_TIMED_OUT);
    return true;
}

#endif
