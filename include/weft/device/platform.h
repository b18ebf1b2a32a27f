/*
 * All that differs between AMD's and NVIDIA's GPUs, for kernels written in C. Any other target gets
 * blocks of four warps of one thread each, as which a test can run the kernels on a CPU.
 */
#ifndef WEFT_DEVICE_PLATFORM_H
#define WEFT_DEVICE_PLATFORM_H

#include <weft/kernel.h>

#define WEFT_INLINE static inline __attribute__((always_inline))
#define WEFT_NOINLINE static __attribute__((noinline, unused))

typedef uint32_t weft_vector __attribute__((vector_size(16), may_alias));

/** Two words that are each stored whole, so each can carry a flag of its own. */
typedef uint64_t weft_line __attribute__((vector_size(16), may_alias));

/*
 * Each target defines:
 *
 * WEFT_KERNEL(name, type, argument) { ... }   a kernel; `argument` points to its one argument
 * WEFT_EARLY_KERNEL(name, type, argument)     one that may start before the stream's earlier work
 * weft_await_stream()                         has ended; each thread calls this before it touches
 *                                             any memory but its argument and the block's own
 * WEFT_SHARED                                 for a static variable of which each block has one
 * weft_sync_block(), weft_sync_warp()         barriers, which order memory among their threads
 * weft_ballot(condition)                      a bit for each lane of the warp
 * weft_shuffle(value, lane)                   the 32 bits of the lane that all lanes name
 * weft_shuffle_up(value)                      those of the lane before; lane 0 gets anything
 * weft_funnel_shift(low, high, bits)          the 32 bits that begin so many into the two words
 * weft_load_relaxed(), weft_store_relaxed()   of a word that other GPUs or the host use too
 * weft_release_stream()                       lets the stream's next early kernel be set up. Call
 *                                             it once the block waits only for kernels that have
 *                                             started, since the next could take another's place
 * weft_load_once()                            of a vector that the cache need not keep
 * weft_fence_release()                        before a flag that speaks for earlier stores; it does
 *                                             all that weft_fence_block() does too
 * weft_fence_device()                         the same, if only this GPU or a NIC reads them
 * weft_fence_earlier_kernels()                the same, for one that speaks only for the stores of
 *                                             the stream's earlier kernels
 * weft_fence_block()                          the same, for a flag that only the block reads; and
 *                                             after the load of such a flag
 * weft_poll(), weft_poll_line()               to spin with; once they have given what was awaited,
 * weft_acquire_polled()                       call this, and what the flag speaks for can be read
 */

#if defined(__AMDGCN__) || defined(__NVPTX__)
#define WEFT_IS_GPU
#define WEFT_THREADS WEFT_BLOCK_THREADS
#define WEFT_UNROLLED _Pragma("GCC unroll 16")
#define WEFT_NOT_UNROLLED _Pragma("GCC unroll 1")
#define WEFT_SHARED __attribute__((address_space(3), loader_uninitialized))
#define WEFT_KERNEL(name, type, argument)                                                          \
    WEFT_INLINE void name##_body(const type *argument);                                            \
    WEFT_KERNEL_ATTRIBUTES void name(type value);                                                  \
    WEFT_KERNEL_ATTRIBUTES void name(type value)                                                   \
    {                                                                                              \
        name##_body(&value);                                                                       \
    }                                                                                              \
    WEFT_INLINE void name##_body(const type *argument)
#endif

#if defined(__AMDGCN__)
#define WEFT_WARP 64
#define WEFT_KERNEL_ATTRIBUTES                                                                     \
    __attribute__((amdgpu_kernel, amdgpu_flat_work_group_size(WEFT_THREADS, WEFT_THREADS),         \
                   visibility("protected")))
#define weft_thread_index() __builtin_amdgcn_workitem_id_x()
#define weft_block_index() __builtin_amdgcn_workgroup_id_x()
#define weft_ticks() __builtin_amdgcn_s_memrealtime()
#define weft_relax() __builtin_amdgcn_s_sleep(1)
#define weft_ballot(condition) __builtin_amdgcn_ballot_w64(condition)
#define weft_load_relaxed(from)                                                                    \
    __scoped_atomic_load_n(from, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM)
#define weft_store_relaxed(to, value)                                                              \
    __scoped_atomic_store_n(to, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM)
#define weft_load_once(from) (*(from))
#define weft_funnel_shift(low, high, bits) __builtin_amdgcn_alignbit(high, low, bits)
#define weft_shuffle(value, lane) (uint32_t) __builtin_amdgcn_readlane((int)(value), (int)(lane))
#define weft_shuffle_up(value)                                                                     \
    (uint32_t) __builtin_amdgcn_ds_bpermute(4 * ((int)weft_thread_index() - 1), (int)(value))

/* An acquire invalidates the caches here, so a spin must not do one at every turn. */
#define weft_poll(from) weft_load_relaxed(from)
#define weft_poll_line(from) weft_load_line(from)
#define weft_acquire_polled() __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "")

/* Some releases of clang leave out the wait for the write-back, and a flag could overtake it. */
WEFT_INLINE void weft_fence_release(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
    __builtin_amdgcn_s_waitcnt(0);
}

/* HIP ends a kernel with a release that reaches only its own GPU. */
#define weft_fence_earlier_kernels() weft_fence_release()
#define weft_fence_device() weft_fence_release()

/* A wave's own stores must be out before another wave's fence can speak for them. */
WEFT_INLINE void weft_fence_block(void)
{
    __builtin_amdgcn_s_waitcnt(0);
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
}

WEFT_INLINE void weft_sync_block(void)
{
    weft_fence_block();
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

WEFT_INLINE void weft_sync_warp(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

#elif defined(__NVPTX__)
#define WEFT_WARP 32
#define WEFT_KERNEL_ATTRIBUTES __attribute__((nvptx_kernel))
#define weft_relax() (void)0
#define weft_sync_block() __syncthreads()
#define weft_sync_warp() __nvvm_bar_warp_sync(~0U)
#define weft_ballot(condition) (uint64_t) __nvvm_vote_ballot_sync(~0U, condition)
#define weft_load_relaxed(from) (*(const volatile __typeof__(*(from)) *)(from))
#define weft_store_relaxed(to, value) (*(volatile __typeof__(*(to)) *)(to) = (value))
#define weft_fence_release() __asm__ volatile("fence.acq_rel.sys;" ::: "memory")
#define weft_fence_earlier_kernels() (void)0
#define weft_fence_device() __asm__ volatile("fence.acq_rel.gpu;" ::: "memory") /* NICs read L2 */
#define weft_fence_block() __asm__ volatile("fence.acq_rel.cta;" ::: "memory")
#define weft_shuffle(value, lane)                                                                  \
    (uint32_t) __nvvm_shfl_sync_idx_i32(~0U, (int)(value), (int)(lane), WEFT_WARP - 1)
#define weft_shuffle_up(value) (uint32_t) __nvvm_shfl_sync_up_i32(~0U, (int)(value), 1, 0)

/* A fence would wait for the whole unit's stores, while a load that acquires costs little. */
#define weft_acquire_polled() (void)0

/* Hidden from the compiler, as weft_lane_index() is. */
WEFT_INLINE uint32_t weft_thread_index(void)
{
    uint32_t index;
    __asm__ volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

WEFT_INLINE uint32_t weft_block_index(void)
{
    uint32_t index;
    __asm__ volatile("mov.u32 %0, %%ctaid.x;" : "=r"(index));
    return index;
}

WEFT_INLINE weft_line weft_load_line(const weft_line *from)
{
    return *(const volatile weft_line *)from;
}

WEFT_INLINE void weft_store_line(weft_line *to, weft_line value)
{
    *(volatile weft_line *)to = value;
}

WEFT_INLINE uint32_t weft_funnel_shift(uint32_t low, uint32_t high, uint32_t bits)
{
    uint32_t shifted;
    __asm__("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(shifted) : "r"(low), "r"(high), "r"(bits));
    return shifted;
}

WEFT_INLINE uint64_t weft_poll(const uint64_t *from)
{
    uint64_t value;
    __asm__ volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

WEFT_INLINE weft_line weft_poll_line(const weft_line *from)
{
    uint64_t first, second;
    __asm__ volatile("ld.acquire.sys.v2.u64 {%0, %1}, [%2];"
                     : "=l"(first), "=l"(second)
                     : "l"(from)
                     : "memory");
    return (weft_line){ first, second };
}

WEFT_INLINE weft_vector weft_load_once(const weft_vector *from)
{
    uint32_t a, b, c, d;
    __asm__ volatile("ld.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                     : "l"(from)
                     : "memory");
    return (weft_vector){ a, b, c, d };
}

WEFT_INLINE uint64_t weft_ticks(void)
{
    uint64_t now;
    __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

#else
#define WEFT_UNROLLED
#define WEFT_NOT_UNROLLED
#define WEFT_SHARED _Thread_local
#define weft_load_once(from) (*(from))
#define weft_shuffle_up(value) weft_shuffle(value, weft_lane_index() - 1)
#define weft_funnel_shift(low, high, bits) (uint32_t)(((uint64_t)(high) << 32 | (low)) >> (bits))

/* Whatever runs the kernel may have defined these, to give warps more lanes or to check fences. */
#ifndef WEFT_WARP
#define WEFT_WARP 1
#define WEFT_THREADS 4
#define weft_sync_warp() (void)0
#define weft_ballot(condition) (uint64_t)(bool)(condition)
#define weft_shuffle(value, lane) ((void)(lane), (value))
#define weft_load_relaxed(from) __atomic_load_n(from, __ATOMIC_ACQUIRE)
#define weft_store_relaxed(to, value) __atomic_store_n(to, value, __ATOMIC_RELEASE)
#define weft_fence_release() (void)0
#define weft_fence_device() weft_fence_release()
#define weft_fence_earlier_kernels() (void)0
#define weft_fence_block() (void)0
#define weft_poll(from) weft_load_relaxed(from)
#define weft_poll_line(from) weft_load_line(from)
#define weft_acquire_polled() (void)0
#endif

/** What a kernel's name stands for on a CPU. */
struct weft_cpu_kernel {
    size_t argument_bytes;
    void (*run)(const void *argument);
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a type takes none */
#define WEFT_KERNEL(name, type, argument)                                                          \
    WEFT_INLINE void name##_body(const type *argument);                                            \
    static void name##_run(const void *value)                                                      \
    {                                                                                              \
        name##_body(value);                                                                        \
    }                                                                                              \
    WEFT_EXPORT const struct weft_cpu_kernel name = { sizeof(type), name##_run };                  \
    WEFT_INLINE void name##_body(const type *argument)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Whatever runs the kernel gives these. */
unsigned weft_thread_index(void);
unsigned weft_block_index(void);
uint64_t weft_ticks(void);
void weft_relax(void);
void weft_sync_block(void);
#endif

/* Not as one volatile vector: AMD's compiler would wait for each such access to end. */
#ifndef __NVPTX__
WEFT_INLINE weft_line weft_load_line(const weft_line *from)
{
    return (weft_line){ weft_load_relaxed((const uint64_t *)from),
                        weft_load_relaxed((const uint64_t *)from + 1) };
}

WEFT_INLINE void weft_store_line(weft_line *to, weft_line value)
{
    weft_store_relaxed((uint64_t *)to, value[0]);
    weft_store_relaxed((uint64_t *)to + 1, value[1]);
}
#endif

/* The variable tells the host that the kernel may start early. */
#if defined(__NVPTX__) && __CUDA_ARCH__ >= 900
#define weft_await_stream() __asm__ volatile("griddepcontrol.wait;" ::: "memory")
#define weft_release_stream() __asm__ volatile("griddepcontrol.launch_dependents;")
#define WEFT_EARLY_KERNEL(name, type, argument)                                                    \
    __attribute__((used, visibility("default"))) char name##_starts_early = 1;                     \
    WEFT_KERNEL(name, type, argument)
#else
#define weft_await_stream() (void)0
#define weft_release_stream() (void)0
#define WEFT_EARLY_KERNEL WEFT_KERNEL
#endif

#define WEFT_WARPS (WEFT_THREADS / WEFT_WARP)
#ifdef __AMDGCN__ /* the compiler must know that a branch on it never splits a wave */
#define weft_warp_index()                                                                          \
    (uint32_t) __builtin_amdgcn_readfirstlane((int)(weft_thread_index() / WEFT_WARP))
#else
#define weft_warp_index() (weft_thread_index() / WEFT_WARP)
#endif

/** The compiler must work the value out as it is written, and knows nothing of it afterwards. */
WEFT_INLINE uint32_t weft_opaque(uint32_t value)
{
#if defined(__AMDGCN__)
    __asm__ volatile("" : "+v"(value));
#elif defined(__NVPTX__)
    __asm__ volatile("" : "+r"(value));
#endif
    return value;
}

/* Hidden from the compiler, which would else keep what follows from it in registers for good. */
WEFT_INLINE uint32_t weft_lane_index(void)
{
#if defined(__NVPTX__)
    uint32_t lane;
    __asm__ volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
#else
    return weft_opaque(weft_thread_index() % WEFT_WARP);
#endif
}

/**
 * For a value that all lanes of the warp have. The compiler then knows that a branch on it splits
 * no warp, and works out again what follows from it, in place of keeping that in registers.
 */
WEFT_INLINE uint32_t weft_uniform(uint32_t value)
{
#if defined(__AMDGCN__)
    value = (uint32_t)__builtin_amdgcn_readfirstlane((int)value);
    __asm__ volatile("" : "+s"(value));
    return value;
#else
    return weft_opaque(value);
#endif
}

/** A loop that is unrolled, so that the arrays which it indexes stay in registers. */
#define WEFT_FOR(index, count)                                                                     \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t index = 0; (index) < (count); (index)++)

/** Share out the numbers below @p count among the threads of the block, or the lanes of a warp. */
#define WEFT_EACH_IN_BLOCK(index, count)                                                           \
    for (uint32_t index = weft_thread_index(); (index) < (count); (index) += WEFT_THREADS)
#define WEFT_EACH_IN_WARP(index, count)                                                            \
    for (uint32_t index = weft_lane_index(); (index) < (count); (index) += WEFT_WARP)

WEFT_INLINE uint64_t weft_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

#endif
