# The GPU double runs the one-sided kernel too.
$(call objects,$(RMA_KERNEL)): EXTRA_CFLAGS := $(CPU_KERNEL_FLAGS)
$(call objects,$(RMA_KERNEL)): WARNINGS := -Wall
$(TESTS)/doubles/libgpu.so: $(call objects,$(RMA_KERNEL))
