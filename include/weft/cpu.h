/* For a thread that spins until another core writes. */
#ifndef WEFT_CPU_H
#define WEFT_CPU_H

/** Call it between two polls. It leaves the core's resources, and the cache line, to others. */
static inline void weft_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
