/* Another libcufile, for cufile-loader to find by its RPATH as a wheel's programs find NVIDIA's. */
#include "client/cufile/api.h"

CUfileError_t cuFileGetVersion(int *version)
{
	*version = 1;
	return status_of(CU_FILE_SUCCESS);
}
