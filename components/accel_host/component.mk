$(eval $(call component,accel_host,accel_host common/shm,-lm))

# A fused multiply-add would round differently from the portable path.
HOST_OBJECTS := $(BUILD)/obj/components/accel_host
$(HOST_OBJECTS)/kernels_%.o: EXTRA_CFLAGS = -ffp-contract=off $(ISA_FLAGS)
ifneq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
%/kernels_avx2.o %/kernels_avx2.tidy: ISA_FLAGS := -mavx2 -mf16c
%/kernels_avx512.o %/kernels_avx512.tidy: ISA_FLAGS := -mavx512f -mavx512bw -mavx512dq -mavx512vl
endif

# For a build that is otherwise unoptimized, and tests the reductions as they ship.
$(HOST_OBJECTS)/kernels_neon.o $(BUILD)/obj/tools/reference/numbers.o: EXTRA_CFLAGS += $(REDUCTION_CFLAGS)
