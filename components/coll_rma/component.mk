include components/accel_gpu/gpu.mk

RMA_KERNEL := components/coll_rma/kernels/kernel.c
$(eval $(call weft_kernels,rma_kernels,$(RMA_KERNEL),$(DEVICE_HEADERS) components/coll_rma/kernels/launch.h))
$(eval $(call component,coll_rma,coll_rma))
$(BUILD)/lib/weft/coll_rma.so: $(BUILD)/gpu/rma_kernels.o
