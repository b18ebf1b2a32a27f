$(eval $(call fixture,newer/net_vendor,net_vendor.c))
$(eval $(call fixture,older/net_vendor,net_vendor.c,-DOLDER))
$(eval $(call fixture,other_abi/net_vendor,net_vendor.c,-DABI=99))
$(eval $(call fixture,short_table/net_vendor,net_vendor.c,-DSHORT_TABLE))
$(eval $(call fixture,bad_default/net_vendor,net_vendor.c,-DBAD_DEFAULT))
$(eval $(call fixture,absent_function/net_vendor,net_vendor.c,-DNEEDS_ABSENT_FUNCTION))
$(eval $(call fixture,faulty/coll_faulty,coll_faulty.c))

# Its dependency is there when it is linked, but on no search path afterwards.
DEPENDENCY := -L$(TESTS)/fixtures/dependency -Xlinker --no-as-needed -lvendordriver
$(eval $(call fixture,dependency/libvendordriver,coll_faulty.c))
$(eval $(call fixture,absent_library/net_vendor,net_vendor.c,$(DEPENDENCY)))
$(TESTS)/fixtures/absent_library/net_vendor.so: $(TESTS)/fixtures/dependency/libvendordriver.so
