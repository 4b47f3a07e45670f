/*
 * NVIDIA's cufile.h, and what its older releases lack: the library exports the same functions
 * whichever one it was built with.
 */
#ifndef GDSFS_CUFILE_API_H
#define GDSFS_CUFILE_API_H

#include <cufile.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

/* In the form of cuFileGetVersion. */
#define VERSION_CURRENT 1200
#define VERSION_WITH_VECTORS 1190
#define VERSION_WITH_STATS 1150

/* cufile.h has no version macro, so a release is known by a macro that came with it. */
#if defined(CU_FILE_RDMA_ERR_BASE)
#define HEADER_VERSION VERSION_CURRENT
#elif defined(CUFILE_GPU_UUID_LEN)
#define HEADER_VERSION VERSION_WITH_STATS
#else
#define HEADER_VERSION 0
#endif

/* Error codes since 1.15. */
#define BATCH_SUBMIT_ERROR ((CUfileOpError)(CUFILEOP_BASE_ERR + 40))
#define BATCH_STATUS_ERROR ((CUfileOpError)(CUFILEOP_BASE_ERR + 41))
#define NO_MEMORY_ERROR ((CUfileOpError)(CUFILEOP_BASE_ERR + 43))

#ifndef CU_FILE_STREAM_FIXED_BUF_OFFSET
#define CU_FILE_STREAM_FIXED_BUF_OFFSET 1
#define CU_FILE_STREAM_FIXED_FILE_OFFSET 2
#define CU_FILE_STREAM_FIXED_FILE_SIZE 4
#endif

#if HEADER_VERSION < VERSION_WITH_VECTORS
typedef struct CUfileIOVec {
	void *base;
	size_t len;
} CUfileIOVec_t;
#endif

#if HEADER_VERSION < VERSION_WITH_STATS
typedef struct CUfileStatsLevel1 CUfileStatsLevel1_t;
typedef struct CUfileStatsLevel2 CUfileStatsLevel2_t;
typedef struct CUfileStatsLevel3 CUfileStatsLevel3_t;
#endif

/* The header's enums are passed as the unsigned int that they are compatible with. */
#if __GNUC__ >= 13
#pragma GCC diagnostic ignored "-Wenum-int-mismatch"
#endif

/* The header renames it, but both names are exported. */
#undef cuFileDriverClose

/* NOLINTBEGIN(readability-redundant-declaration, readability-inconsistent-*) */
CUfileError_t cuFileDriverClose_v2(void);
long cuFileUseCount(void);
CUfileError_t cuFileGetVersion(int *);
ssize_t cuFileReadv(CUfileHandle_t, const CUfileIOVec_t *, size_t, off_t, unsigned int);
ssize_t cuFileWritev(CUfileHandle_t, const CUfileIOVec_t *, size_t, off_t, unsigned int);
CUfileError_t cuFileReadAsync(CUfileHandle_t, void *, size_t *, off_t *, off_t *, ssize_t *,
			      CUstream);
CUfileError_t cuFileWriteAsync(CUfileHandle_t, void *, size_t *, off_t *, off_t *, ssize_t *,
			       CUstream);
CUfileError_t cuFileStreamRegister(CUstream, unsigned int);
CUfileError_t cuFileStreamDeregister(CUstream);
CUfileError_t cuFileGetParameterSizeT(unsigned int, size_t *);
CUfileError_t cuFileSetParameterSizeT(unsigned int, size_t);
CUfileError_t cuFileGetParameterMinMaxValue(unsigned int, size_t *, size_t *);
CUfileError_t cuFileGetParameterBool(unsigned int, bool *);
CUfileError_t cuFileSetParameterBool(unsigned int, bool);
CUfileError_t cuFileGetParameterString(unsigned int, char *, int);
CUfileError_t cuFileSetParameterString(unsigned int, const char *);
CUfileError_t cuFileGetParameterPosixPoolSlabArray(size_t *, size_t *, int);
CUfileError_t cuFileSetParameterPosixPoolSlabArray(const size_t *, const size_t *, int);
CUfileError_t cuFileGetParameterGpuBounceBufferSlabArray(size_t *, size_t *, int);
CUfileError_t cuFileSetParameterGpuBounceBufferSlabArray(const size_t *, const size_t *, int);
CUfileError_t cuFileGetStatsLevel(int *);
CUfileError_t cuFileSetStatsLevel(int);
CUfileError_t cuFileStatsStart(void);
CUfileError_t cuFileStatsStop(void);
CUfileError_t cuFileStatsReset(void);
CUfileError_t cuFileGetStatsL1(CUfileStatsLevel1_t *);
CUfileError_t cuFileGetStatsL2(CUfileStatsLevel2_t *);
CUfileError_t cuFileGetStatsL3(CUfileStatsLevel3_t *);
CUfileError_t cuFileGetBARSizeInKB(int, size_t *);
CUfileError_t cuFileExportPCIeTopology(const char *);
CUfileError_t cuFileDriverGetP2PFlags(CUfileDriverStatusFlags_t, unsigned int *);
CUfileError_t cuFileDriverSetP2PFlags(CUfileDriverStatusFlags_t, unsigned int);
/* NOLINTEND(readability-redundant-declaration, readability-inconsistent-*) */

static inline CUfileError_t status_of(CUfileOpError code)
{
	return (CUfileError_t){.err = code, .cu_err = CUDA_SUCCESS};
}

#endif
