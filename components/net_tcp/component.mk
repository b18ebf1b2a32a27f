$(eval $(call component,net_tcp,net_tcp common/framing common/cast))
