include components/accel_gpu/gpu.mk

ifneq ($(filter sm_%,$(WEFT_ARCHS)),)
$(eval $(call weft_kernels,cuda_interpreter,$(INTERPRETER),$(INTERPRETER_HEADERS),sm_%))
$(eval $(call component,accel_cuda,accel_gpu/cuda accel_gpu common/shm,-ldl -lm))
$(BUILD)/lib/weft/accel_cuda.so: $(BUILD)/gpu/cuda_interpreter.o
else
$(info Leaving out accel_cuda, whose kernels need clang 18 or later.)
endif
