include components/common/gpu/gpu.mk

ifdef GPU_COMPILE_sm_80
$(eval $(call component,accel_cuda,accel_cuda common/gpu,-ldl -lm))
$(BUILD)/obj/components/accel_cuda/component.o: $(GPU_IMAGES)/kernels.ptx
$(BUILD)/obj/components/accel_cuda/component.o: EXTRA_CFLAGS := -Wa,-I$(GPU_IMAGES)
else
$(info Leaving out accel_cuda, whose kernels need clang 18 or later.)
endif
