# Builds a component's GPU kernels, from one C file, for every architecture that a compiler here has.
#
#   $(eval $(call weft_kernels,NAME,SOURCE,OTHER_PREREQUISITES[,ARCHITECTURES]))
#
# gives a rule for $(WEFT_KERNELS_DIR)/NAME.c. Compile that into the component: it defines
# `const struct weft_kernel_image NAME[]`, which load_kernel() takes. WEFT_KERNEL_CFLAGS must lead to
# Weft's headers. GPU_CC names the compilers to try. Which were found is kept in WEFT_KERNELS_DIR, or
# sought again each time while there is none. With NVIDIA's ptxas (PTXAS names it), machine code is
# embedded beside the PTX, which the driver would take seconds to compile on each new machine.

WEFT_KERNELS_DIR ?= kernels
WEFT_KERNEL_CFLAGS ?= $(shell pkg-config --cflags weft)
weft_compilers := $(WEFT_KERNELS_DIR)/compilers.mk
weft_find_compilers := $(dir $(lastword $(MAKEFILE_LIST)))kernel-compilers.sh
$(shell test -s $(weft_compilers) || \
	{ mkdir -p $(WEFT_KERNELS_DIR); PTXAS=$(PTXAS) sh $(weft_find_compilers) $(GPU_CC) >$(weft_compilers); })
include $(weft_compilers)

# A GPU takes the first image that serves it, so the later of NVIDIA's comes first.
WEFT_ARCHS := $(strip $(foreach arch,gfx90a gfx942 gfx950 sm_90 sm_80,$(if $(GPU_COMPILE_$(arch)),$(arch))))
# Machine code serves one major version. It comes first, and the PTX stays for all others.
weft_machine_archs := $(if $(filter sm_90,$(WEFT_ARCHS)),$(GPU_ASSEMBLES:%=sass_%))
# A fused multiply-add would round differently from the host.
weft_kernel_flags = -std=c11 -O3 -ffreestanding -nogpulib -ffp-contract=off -fvisibility=hidden \
	-Wno-pass-failed $(WEFT_KERNEL_CFLAGS)

define weft_kernels
$(WEFT_KERNELS_DIR)/$(1).gfx%: $(2) $(3)
	@echo "  $(1) for gfx$$* by $$(firstword $$(GPU_COMPILE_gfx$$*))"
	@$$(GPU_COMPILE_gfx$$*) $$(weft_kernel_flags) $$< -o $$@

# C has no way to bound a kernel's threads, without which it may take more registers than they can have.
$(WEFT_KERNELS_DIR)/$(1).sm_%: $(2) $(3)
	@echo "  $(1) for sm_$$* and later by $$(firstword $$(GPU_COMPILE_sm_$$*))"
	@$$(GPU_COMPILE_sm_$$*) $$(weft_kernel_flags) $$< -o $$@.plain
	@sed '/\.entry/,/^)/s/^).*/) .maxntid 512 .minnctapersm 1/' $$@.plain >$$@

$(WEFT_KERNELS_DIR)/$(1).sass_80: $(WEFT_KERNELS_DIR)/$(1).sm_80
	@echo "  $(1) for sm_80 by ptxas"
	@$$(GPU_ASSEMBLER) -arch=sm_80 $$< -o $$@

$(WEFT_KERNELS_DIR)/$(1).sass_%: $(WEFT_KERNELS_DIR)/$(1).sm_90
	@echo "  $(1) for sm_$$* by ptxas"
	@$$(GPU_ASSEMBLER) -arch=sm_$$* $$< -o $$@

$(WEFT_KERNELS_DIR)/$(1).c: $(addprefix $(WEFT_KERNELS_DIR)/$(1).,$(if $(filter $(or $(4),%),sm_90),$(weft_machine_archs)) \
		$(filter $(or $(4),%),$(WEFT_ARCHS)))
	@{ echo '#include <weft/kernel.h>'; \
	for image in $$^; do arch=$$$${image##*.}; \
		printf '__asm__(".pushsection .rodata; .balign 4096; .hidden %s; %s: .incbin \\"%s\\"; .byte 0; .popsection");\n' \
			$(1)_$$$$arch $(1)_$$$$arch $$$$image; \
		echo "extern const char $(1)_$$$$arch[];"; rows="$$$$rows { \"$$$$arch\", $(1)_$$$$arch },"; done; \
	echo "const struct weft_kernel_image $(1)[] = {$$$$rows { 0 } };"; } >$$@
endef
