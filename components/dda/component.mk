$(eval $(call component,coll_dda,dda dda/host common/shm,-lm))

# Without it, a prefetch for writing is only one for reading. Every x86-64 CPU accepts it.
ifneq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
$(BUILD)/obj/components/dda/host/%.o: EXTRA_CFLAGS := -mprfchw
endif
