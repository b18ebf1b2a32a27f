TEST_OBJECTS += $(call objects,tools/gpu/client.c)
TEST_NEEDS += $(TESTS)/doubles/libgpu.so

$(BUILD)/obj/components/common/gpu/kernels/kernels.o: EXTRA_CFLAGS := -ffp-contract=off -fno-strict-aliasing -O1
$(BUILD)/obj/components/common/gpu/kernels/kernels.o: WARNINGS := -Wall -Wno-psabi
$(TESTS)/doubles/libgpu.so: $(call objects,$(call sources_in,tests/doubles/gpu components/common/gpu/kernels))
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) -Wl,-Bsymbolic $^ -ldl -o $@

# GPU is cuda or hip; by default, whichever the machine has.
GPU ?= $(if $(wildcard /dev/kfd),hip,cuda)
.PHONY: test-gpu
test-gpu: test-programs
	TEST_GPU=$(GPU) $(TESTS)/weft-tests $(or $(ONLY),gpu_bed gpu_stress gpu_faults)
