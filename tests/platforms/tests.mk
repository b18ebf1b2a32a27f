# `make test-rhel8` and `make test-arm` build for those platforms, under $(BUILD), and run a little.

.PHONY: test-rhel8 test-arm
test-rhel8:
	tests/platforms/rhel8.sh $(BUILD) $(ONLY)
test-arm:
	tests/platforms/arm.sh $(BUILD)
