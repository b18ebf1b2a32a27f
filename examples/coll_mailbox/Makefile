CFLAGS ?= -O2 -Wall

coll_mailbox.so: coll_mailbox.c
	$(CC) $(CFLAGS) -fPIC -shared -fvisibility=hidden $$(pkg-config --cflags weft) $< -o $@
