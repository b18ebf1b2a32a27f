TEST_OBJECTS += $(call objects,$(call sources_in,tools/moe) components/coll_moe/islands.c)

# The GPU double runs the kernels of dispatch and combine too.
$(call objects,$(MOE_KERNELS)): EXTRA_CFLAGS := $(CPU_KERNEL_FLAGS)
$(call objects,$(MOE_KERNELS)): WARNINGS := -Wall
$(TESTS)/doubles/libgpu.so: $(call objects,$(MOE_KERNELS))
TEST_NEEDS += $(BUILD)/bin/moe-cluster-bench
