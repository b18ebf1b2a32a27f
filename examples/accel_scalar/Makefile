CFLAGS ?= -O2 -Wall

# A fused multiply-add would round differently from other accelerators.
accel_scalar.so: accel_scalar.c
	$(CC) $(CFLAGS) -ffp-contract=off -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $< -o $@
