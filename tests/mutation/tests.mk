# The mutants are built from the examples' sources while the test runs.
TEST_NEEDS += $(TESTS)/source
$(TESTS)/source:
	@mkdir -p $(@D)
	@ln -sfnr $(CURDIR) $@
