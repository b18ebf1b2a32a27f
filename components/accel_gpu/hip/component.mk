include components/accel_gpu/gpu.mk

ifneq ($(filter gfx%,$(WEFT_ARCHS)),)
$(eval $(call weft_kernels,hip_interpreter,$(INTERPRETER),$(INTERPRETER_HEADERS),gfx%))
$(eval $(call component,accel_hip,accel_gpu/hip accel_gpu common/shm,-ldl -lm))
$(BUILD)/lib/weft/accel_hip.so: $(BUILD)/gpu/hip_interpreter.o
else
$(info Leaving out accel_hip, whose kernels need ROCm 6.2, or clang 18 or later with lld.)
endif
