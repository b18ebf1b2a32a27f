include components/accel_gpu/gpu.mk

MOE_KERNELS := components/coll_moe/kernels/kernels.c
MOE_HEADERS := include/weft/moe.h $(wildcard components/coll_moe/kernels/*.h) \
	$(addprefix components/coll_moe/,values.h wire.h)
$(eval $(call weft_kernels,moe_kernels,$(MOE_KERNELS),$(DEVICE_HEADERS) $(MOE_HEADERS)))
$(eval $(call component,coll_moe,coll_moe coll_moe/cpu))
$(BUILD)/lib/weft/coll_moe.so: $(BUILD)/gpu/moe_kernels.o

# A fused multiply-add would round differently from the GPUs. The rest lets its loops become vector code.
$(call objects,components/coll_moe/cpu/arithmetic.c): EXTRA_CFLAGS := -ffp-contract=off -O3 \
	-fno-trapping-math -Wno-psabi
