CFLAGS ?= -O2 -Wall

coll_halves.so: coll_halves.c
	$(CC) $(CFLAGS) -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $< -o $@
