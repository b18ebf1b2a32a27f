TEST_OBJECTS += $(call objects,tools/gpu/client.c)
TEST_NEEDS += $(TESTS)/doubles/libgpu.so

CPU_KERNEL_FLAGS := -ffp-contract=off -fno-strict-aliasing -O1 -Wno-psabi
CPU_KERNELS := $(call objects,$(INTERPRETER) components/dda/kernels/kernels.c)
$(CPU_KERNELS): EXTRA_CFLAGS := $(CPU_KERNEL_FLAGS)
$(CPU_KERNELS): WARNINGS := -Wall
$(TESTS)/doubles/libgpu.so: $(call objects,$(call sources_in,tests/doubles/gpu)) $(CPU_KERNELS)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) -Wl,-Bsymbolic $^ -ldl -o $@

# GPU is cuda or hip; by default, whichever the machine has.
GPU ?= $(if $(wildcard /dev/kfd),hip,cuda)
.PHONY: test-gpu
test-gpu: test-programs
	TEST_GPU=$(GPU) $(TESTS)/weft-tests $(or $(ONLY),gpu_bed gpu_stress gpu_faults)
