TEST_OBJECTS += $(call objects,components/common/shm/fd_channel.c components/common/shm/segment.c)
$(eval $(call fixture,simple/net_simple,../../examples/net_simple/net_simple.c))

# The tests of ports and memory at full size: 100 ranks, and 1,000 communicators.
.PHONY: test-scale
test-scale: test-programs
	TEST_LARGE=1 $(TESTS)/weft-tests ports.
