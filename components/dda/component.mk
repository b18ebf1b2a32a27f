include components/accel_gpu/gpu.mk

$(eval $(call weft_kernels,dda_kernels,components/dda/kernels/kernels.c,$(DEVICE_HEADERS) \
	$(wildcard components/dda/kernels/*.h)))
$(eval $(call component,coll_dda,dda dda/host common/shm,-lm))
$(BUILD)/lib/weft/coll_dda.so: $(BUILD)/gpu/dda_kernels.o
$(BUILD)/obj/components/dda/host/%.o: EXTRA_CFLAGS := $(INLINE_ACROSS_FILES)

# Without it, a prefetch for writing is only one for reading. Every x86-64 CPU accepts it.
ifneq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
$(BUILD)/obj/components/dda/host/%.o: EXTRA_CFLAGS += -mprfchw
endif
