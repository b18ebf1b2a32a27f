# The lab: two virtual machines with Soft-RoCE, which run this build. It needs no KVM.

.PHONY: test-rdma bench-rdma
test-rdma: test-programs
test-rdma bench-rdma: all $(TESTS)/fixtures/faults/net_ibcast.so
	tests/lab/boot.sh $(BUILD) $(if $(filter test-rdma,$@),tests/lab/suite.sh $(or $(ONLY),--all),bench/rdma/rails.sh $(MBITS))
