# The core carries the one-sided kernel, and has the accelerator load it.
include components/accel_gpu/gpu.mk

RMA_KERNEL := framework/rma/kernels/kernel.c
$(eval $(call weft_kernels,weft_rma_kernels,$(RMA_KERNEL),$(DEVICE_HEADERS) framework/rma/shared.h))
CORE_OBJECTS += $(BUILD)/gpu/weft_rma_kernels.o
