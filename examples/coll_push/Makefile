CFLAGS ?= -O2 -Wall

coll_push.so: coll_push.c kernels/push_kernels.c push.h
	$(CC) $(CFLAGS) -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $(filter %.c,$^) -o $@

include $(shell pkg-config --variable=kernels_mk weft)
$(eval $(call weft_kernels,push_kernels,kernel.c,push.h))
