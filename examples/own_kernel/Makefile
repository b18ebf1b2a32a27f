CFLAGS ?= -O2 -Wall

own_kernel: main.c kernels/ring_kernels.c ring.h
	mpicc $(CFLAGS) $(filter %.c,$^) $$(pkg-config --cflags --libs weft) -o $@

include $(shell pkg-config --variable=kernels_mk weft)
$(eval $(call weft_kernels,ring_kernels,kernel.c,ring.h))
