/*
 * The parts of CUfileStatsLevel1_t to 3_t. The library writes them one after another, because
 * 1.19 added the vector part in the middle, and a program may have been built for either layout.
 * An array of two is indexed by CUfileOpcode_t, unless it says otherwise.
 */
#ifndef GDSFS_CUFILE_STATS_LAYOUT_H
#define GDSFS_CUFILE_STATS_LAYOUT_H

#include "client/cufile/api.h"

#include <stddef.h>

#define SIZE_BUCKETS 32
#define GPUS_MAX 16

struct outcomes {
	uint64_t succeeded;
	uint64_t failed;
};

/* For batches, the last three are of submissions and of completions. */
struct figures {
	uint64_t bytes[2];
	uint64_t bytes_per_second[2];
	uint64_t mean_us[2];
	uint64_t per_second[2];
	uint64_t total_us[2];
};

struct basic_part {
	struct outcomes calls[6]; /* from CALL_READ */
	struct figures single;
	struct outcomes batch_calls[6]; /* from CALL_BATCH_SUBMIT */
	struct outcomes batch_posix_enqueued;
	struct outcomes batch_processed;
	struct outcomes batch_posix_processed;
	struct outcomes batch_by_engine[5]; /* of NVIDIA's library */
	struct outcomes batch_all_submitted;
	struct figures batch;
	uint64_t last_batch_bytes[2];
};

struct vector_part {
	struct outcomes calls[2];
	struct figures figures;
};

struct gpu_direction {
	uint64_t bytes;
	uint64_t bytes_per_second;
	uint64_t busy_percent;
	uint64_t busy_us;
	uint64_t transfers;
	uint64_t by_p2p;
	uint64_t by_nvidia_fs;
	uint64_t by_posix;
	uint64_t unaligned;
	uint64_t rerouted;
};

struct gpu_figures {
	uint8_t uuid[16];
	struct gpu_direction reads;
	uint64_t sparse_and_inline_regions[2];
	uint64_t read_errors;
	struct gpu_direction writes;
	uint64_t write_errors;
	uint64_t mappings;
	uint64_t mapping_events[3]; /* by enum mapping_event */
	uint64_t mapped_bytes;
};

struct gpu_part {
	uint32_t count;
	uint32_t padding;
	struct gpu_figures gpus[GPUS_MAX];
};

#if HEADER_VERSION >= VERSION_WITH_STATS
_Static_assert(sizeof(CUfileStatsLevel1_t) ==
		       sizeof(struct basic_part) + (HEADER_VERSION >= VERSION_WITH_VECTORS
							    ? sizeof(struct vector_part)
							    : 0),
	       "cufile.h has a layout of level 1 that this library does not know");
_Static_assert(sizeof(CUfileStatsLevel3_t) == sizeof(CUfileStatsLevel1_t) +
						      sizeof(uint64_t[2][SIZE_BUCKETS]) +
						      sizeof(struct gpu_part),
	       "cufile.h has a layout of level 2 or 3 that this library does not know");
#endif

#endif
