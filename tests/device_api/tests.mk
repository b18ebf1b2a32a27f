# A kernel of an application's, and the example's, built for the GPUs and for the double.
ROUNDS_KERNEL := tests/device_api/kernels/rounds.c
$(eval $(call weft_kernels,rounds_kernels,$(ROUNDS_KERNEL),$(DEVICE_HEADERS) include/weft/own_kernels.h))
TEST_OBJECTS += $(BUILD)/gpu/rounds_kernels.o

# It reads structures as bytes.
$(call objects,tests/device_api/nccl.c): EXTRA_CFLAGS := -fno-strict-aliasing

OWN_KERNELS := $(call objects,$(ROUNDS_KERNEL) examples/own_kernel/kernel.c)
$(OWN_KERNELS): EXTRA_CFLAGS := -fno-strict-aliasing -O1 -Wno-psabi
$(OWN_KERNELS): WARNINGS := -Wall
$(TESTS)/doubles/libgpu.so: $(OWN_KERNELS)

# The example, by its own Makefile, with the headers as `make install` gives them.
ifneq ($(and $(WEFT_ARCHS),$(shell command -v mpicc)),)
TEST_NEEDS += $(TESTS)/own_kernel/own_kernel
$(TESTS)/own_kernel/own_kernel: $(wildcard examples/own_kernel/* include/weft/*.h) $(DEVICE_HEADERS) \
		packaging/kernels.mk | $(BUILD)/lib/libweft.so
	@rm -rf $(@D) && cp -r examples/own_kernel $(@D)
	@$(call install_headers,$(@D)/prefix)
	$(call QUIET,MAKE) MAKEFLAGS= PKG_CONFIG_PATH=prefix/lib/pkgconfig make -s -C $(@D) GPU_CC=$(GPU_CC) \
		CFLAGS='$(SANITIZERS) -L$(abspath $(BUILD))/lib' >/dev/null
endif

# Empty, with the name by which Weft knows PyTorch's allocator.
TEST_NEEDS += $(TESTS)/fixtures/libc10_cuda.so
$(TESTS)/fixtures/libc10_cuda.so:
	@mkdir -p $(@D)
	$(call QUIET,LD) $(CC) -shared -Wl,-soname,$(@F) -x c /dev/null -o $@
