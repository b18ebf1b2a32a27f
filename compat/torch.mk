# What `weft run --gloo` puts on PYTHONPATH. The backend itself is built by pip, from compat/torch.

GLOO_CHECK_FILES := weft_gloo_check.py $(addprefix weft_gloo_check-0.dist-info/,METADATA entry_points.txt)
GLOO_CHECK := $(BUILD)/lib/weft-gloo/weft_gloo_check.py
EXTRA_TARGETS += $(GLOO_CHECK)

$(GLOO_CHECK): compat/torch/weft_gloo_check.py
	@mkdir -p $(@:.py=-0.dist-info)
	@printf 'Metadata-Version: 2.1\nName: weft-gloo-check\nVersion: 0\n' >$(@:.py=-0.dist-info)/METADATA
	@printf '[torch.backends]\nweft_gloo_check = weft_gloo_check:check\n' >$(@:.py=-0.dist-info)/entry_points.txt
	@cp $< $@

.PHONY: install-gloo-check
install: install-gloo-check
install-gloo-check: $(GLOO_CHECK)
	for file in $(GLOO_CHECK_FILES); do install -D -m 644 $(<D)/$$file "$(ROOT)/lib/weft-gloo/$$file"; done
