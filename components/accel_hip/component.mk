include components/common/gpu/gpu.mk

HIP_ARCHS := $(foreach arch,gfx90a gfx942 gfx950,$(if $(GPU_COMPILE_$(arch)),$(arch)))
ifneq ($(strip $(HIP_ARCHS)),)
$(eval $(call component,accel_hip,accel_hip common/gpu,-ldl -lm))
$(BUILD)/obj/components/accel_hip/component.o: $(HIP_ARCHS:%=$(GPU_IMAGES)/%.hsaco)
$(BUILD)/obj/components/accel_hip/component.o: EXTRA_CFLAGS := -Wa,-I$(GPU_IMAGES) $(HIP_ARCHS:%=-DHAVE_%)
else
$(info Leaving out accel_hip, whose kernels need ROCm 6.2, or clang 18 or later with lld.)
endif
