TEST_OBJECTS += $(call objects,tools/gpu/client.c)
TEST_NEEDS += $(TESTS)/doubles/libgpu.so

CPU_KERNEL_FLAGS := -ffp-contract=off -fno-strict-aliasing -O1 -Wno-psabi
CPU_KERNELS := $(call objects,$(INTERPRETER) components/dda/kernels/kernels.c)
$(CPU_KERNELS): EXTRA_CFLAGS := $(CPU_KERNEL_FLAGS)
$(CPU_KERNELS): WARNINGS := -Wall
$(TESTS)/doubles/libgpu.so: $(call objects,$(call sources_in,tests/doubles/gpu)) $(CPU_KERNELS)
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) -Wl,-Bsymbolic $^ -ldl -o $@

# The example, by its own Makefile, with nothing in reach but what `make install` gives a vendor.
ifneq ($(GPU_COMPILE_sm_80),)
TEST_NEEDS += $(TESTS)/coll_push/coll_push.so
$(TESTS)/coll_push/coll_push.so: $(wildcard examples/coll_push/*.[ch] include/weft/*.h) $(DEVICE_HEADERS) \
		packaging/kernels.mk | $(TESTS)/doubles/libgpu.so
	@rm -rf $(@D) && cp -r examples/coll_push $(@D)
	@$(call install_headers,$(@D)/prefix)
	$(call QUIET,MAKE) MAKEFLAGS= PKG_CONFIG_PATH=prefix/lib/pkgconfig make -s -C $(@D) GPU_CC=$(GPU_CC) >/dev/null
	@$(CC) $(LANGUAGE) $(CPU_KERNEL_FLAGS) -fPIC -shared $(@D)/kernel.c -L$(TESTS)/doubles -lgpu \
		-Wl,-rpath,'$$ORIGIN/../../doubles' -o $(@D)/kernels/cpu.so
	@chmod o-w $@ $(@D)
endif

# GPU is cuda or hip; by default, whichever the machine has.
GPU ?= $(if $(wildcard /dev/kfd),hip,cuda)
.PHONY: test-gpu
test-gpu: test-programs
	TEST_GPU=$(GPU) $(TESTS)/weft-tests $(or $(ONLY),gpu_testbed gpu_stress gpu_faults gpu_programs gpu_example gpu_across \
		moe.random_shapes_match_on_gpu moe.large_shapes_match_on_gpu moe.a_graph)

# bench/cluster, with its NICs' kernel built for the double.
TEST_NEEDS += $(BUILD)/bin/cluster-bench $(TESTS)/doubles/libnics.so
$(TESTS)/doubles/libnics.so: $(call objects,bench/cluster/kernels/nic.c) $(TESTS)/doubles/libgpu.so
	$(call QUIET,LD) $(LINK) $(SHARED) $< -L$(@D) -lgpu -Wl,-rpath,'$$ORIGIN' -o $@
