# Kernel images. GPU_CC names the compilers to try; which were found is kept until the next `make clean`,
# or sought again each time while there is none.
ifndef GPU_IMAGES
GPU_IMAGES := $(BUILD)/gpu
$(shell test -s $(GPU_IMAGES)/compilers.mk || \
	{ mkdir -p $(GPU_IMAGES); components/common/gpu/compilers.sh $(GPU_CC) >$(GPU_IMAGES)/compilers.mk; })
include $(GPU_IMAGES)/compilers.mk

KERNEL_SOURCES := $(wildcard components/common/gpu/kernels/*) components/common/gpu/arguments.h
# A fused multiply-add would round differently from the host.
KERNEL_FLAGS := -std=c11 -O3 -ffreestanding -nogpulib -ffp-contract=off -fvisibility=hidden -Iinclude \
	-Icomponents -Wall -Wextra -Wconversion -Wno-pass-failed $(if $(WERROR),-Werror) components/common/gpu/kernels/kernels.c

$(GPU_IMAGES)/%.hsaco: $(KERNEL_SOURCES)
	@echo "  kernels for $* by $(firstword $(GPU_COMPILE_$*))"
	@$(GPU_COMPILE_$*) $(KERNEL_FLAGS) -o $@

# C has no way to bound a kernel's threads, without which it may take more registers than they can have.
$(GPU_IMAGES)/kernels.ptx: $(KERNEL_SOURCES)
	@echo "  kernels for sm_80 and later by $(firstword $(GPU_COMPILE_sm_80))"
	@$(GPU_COMPILE_sm_80) $(KERNEL_FLAGS) -o $@.plain
	@sed '/\.entry/,/^)/s/^).*/) .maxntid 512/' $@.plain >$@
endif
