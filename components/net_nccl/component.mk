$(eval $(call component,net_nccl,net_nccl,-ldl))
