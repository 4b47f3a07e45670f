# The checkpoint loaders that gdsfs.torch is measured beside. PyTorch is the machine's own.

BENCH_PEERS += $(BENCH_SITE)/instanttensor

$(BENCH_SITE)/instanttensor:
	$(BENCH_PIP) fastsafetensors==0.5.0 runai-model-streamer==0.18.0 humanize safetensors==0.8.0
	$(BENCH_PIP) instanttensor==0.2.2
