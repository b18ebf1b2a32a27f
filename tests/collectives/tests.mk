$(eval $(call fixture,flawed/coll_flawed,coll_flawed.c))
$(eval $(call fixture,slow_readv,slow_readv.c))
TEST_OBJECTS += $(call objects,components/dda/host/autotuner.c)
$(eval $(call fixture,mailbox/coll_mailbox,coll_mailbox.c))
