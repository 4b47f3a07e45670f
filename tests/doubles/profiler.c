/* Stands in for Nsight: NVTX loads it by NVTX_INJECTION64_PATH, and it prints each range. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

static int push(const char *name)
{
	return fprintf(stderr, "begin %s\n", name);
}

static int pop(void)
{
	return fprintf(stderr, "end\n");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
	const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
	NvtxFunctionTable functions;
	unsigned int count;

	if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count))
		return 0;
	*functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
	*functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
	return 1;
}
