CFLAGS ?= -O2 -Wall

coll_bf16.so: coll_bf16.c
	$(CC) $(CFLAGS) -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $< -o $@
