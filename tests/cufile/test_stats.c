/* The statistics, read through the structs of NVIDIA's header. */
#include "tests/cufile/support.h"

static void a_level_must_be_on_to_be_read(void)
{
	static uint64_t room[1024];

	GIVES(cuFileGetStatsL1((void *)room), CU_FILE_INVALID_VALUE);
	SUCCEEDS(cuFileSetStatsLevel(2));
	SUCCEEDS(cuFileGetStatsL2((void *)room));
	GIVES(cuFileGetStatsL3((void *)room), CU_FILE_INVALID_VALUE);
	GIVES(cuFileGetStatsL1(NULL), CU_FILE_INVALID_VALUE);
}

static size_t bytes_written_at_level_3(const char *version)
{
	static uint64_t room[1024];
	size_t words = ARRAY_SIZE(room);

	memset(room, POISON, sizeof(room));
	setenv("GDSFS_CUFILE_VERSION", version, 1);
	SUCCEEDS(cuFileGetStatsL3((void *)room));
	unsetenv("GDSFS_CUFILE_VERSION");
	while (room[words - 1])
		words--;
	return words * sizeof(*room);
}

/* The sizes are those of CUfileStatsLevel3_t in each release's header. */
static void the_layout_is_that_of_the_chosen_version(void)
{
	SUCCEEDS(cuFileSetStatsLevel(3));
	EQUAL(bytes_written_at_level_3("1.15"), 5000);
	EQUAL(bytes_written_at_level_3("1.18"), 5000);
	EQUAL(bytes_written_at_level_3("1.19"), 5112);
}

#if HEADER_VERSION >= VERSION_WITH_STATS

static void do_some_of_everything(void)
{
	struct file file = make_file("counted", 0, O_RDWR);
	char *buffer = make_source();
	CUfileIOParams_t requests[] = {make_request(CUFILE_READ, &file, buffer, 100, 0, 0),
				       make_request(CUFILE_READ, &file, buffer, 200, 0, 100),
				       make_request(CUFILE_WRITE, &file, buffer, 50, MIB, MIB)};
	CUfileIOVec_t vector[] = {{buffer, 10}, {buffer + 10, 20}};
	CUfileIOEvents_t events[3];
	CUfileBatchHandle_t batch;
	unsigned int count = 3;

	SUCCEEDS(cuFileBufRegister(buffer, BUFFER_SIZE, 0));
	EQUAL(cuFileWrite(file.handle, buffer, MIB, 0, 0), MIB);
	EQUAL(cuFileRead(file.handle, buffer, 4096, 0, 0), 4096);
	EQUAL(cuFileRead(file.handle, buffer, 9000, 1, 0), 9000);
	EQUAL(cuFileRead(file.handle, buffer, 1, -1, 0), -CU_FILE_INVALID_VALUE);
	EQUAL(cuFileReadv(file.handle, vector, 2, 0, 0), 30);
	SUCCEEDS(cuFileBatchIOSetUp(&batch, 3));
	SUCCEEDS(cuFileBatchIOSubmit(batch, 3, requests, 0));
	SUCCEEDS(cuFileBatchIOGetStatus(batch, 3, &count, events, NULL));
	cuFileBatchIODestroy(batch);
	SUCCEEDS(cuFileBufDeregister(buffer));
	close_file(&file);
	free_buffer(buffer);
}

static void level_1_counts_calls_bytes_and_time(void)
{
	CUfileStatsLevel1_t stats;

	SUCCEEDS(cuFileSetStatsLevel(1));
	do_some_of_everything();
	SUCCEEDS(cuFileGetStatsL1(&stats));
	CHECK(stats.read_ops.ok == 2 && stats.read_ops.err == 1 && stats.write_ops.ok == 1);
	CHECK(stats.hdl_register_ops.ok == 1 && stats.hdl_deregister_ops.ok == 1);
	CHECK(stats.buf_register_ops.ok == 1 && stats.buf_deregister_ops.ok == 1);
	CHECK(stats.read_bytes == 13096 && stats.write_bytes == MIB);
	CHECK(stats.write_lat_sum_us && stats.write_lat_avg_us == stats.write_lat_sum_us);
	CHECK(stats.write_bw_bytes_per_sec <= MIB * 1000000 / stats.write_lat_sum_us);
	CHECK(stats.write_bw_bytes_per_sec >= MIB * 1000000 / (stats.write_lat_sum_us + 1));
	CHECK(stats.batch_setup_ops.ok == 1 && stats.batch_destroy_ops.ok == 1);
	CHECK(stats.batch_submit_ops.ok == 1 && stats.batch_total_submit_ops.ok == 1);
	CHECK(stats.batch_enqueued_ops.ok == 3 && stats.batch_complete_ops.ok == 3);
	CHECK(stats.batch_read_bytes == 300 && stats.batch_write_bytes == 50);
	CHECK(stats.last_batch_read_bytes == 300 && stats.last_batch_write_bytes == 50);
#if HEADER_VERSION >= VERSION_WITH_VECTORS
	CHECK(stats.readv_ops.ok == 1 && stats.readv_bytes == 30 && stats.writev_bytes == 0);
#endif
}

static void level_2_counts_sizes_and_level_3_gpus(void)
{
	CUfileStatsLevel3_t stats;
	const CUfilePerGpuStats_t *gpu = &stats.per_gpu_stats[0];
	const uint64_t *sizes = stats.detailed.read_size_kb_hist;
	CUuuid uuid;

	SUCCEEDS(cuFileSetStatsLevel(3));
	do_some_of_everything();
	SUCCEEDS(cuFileGetStatsL3(&stats));
	CHECK(sizes[0] == 3 && sizes[1] == 1 && sizes[2] == 1);
	EQUAL(stats.detailed.write_size_kb_hist[9], 1);
	EQUAL(stats.num_gpus, setting.gpu);
	if (!setting.gpu)
		return;
	CUDA(cuDeviceGetUuid(&uuid, 0));
	EQUAL(memcmp(gpu->uuid, uuid.bytes, sizeof(uuid.bytes)), 0);
	CHECK(gpu->read_bytes == 13426 && gpu->n_total_reads == 5 && gpu->n_unaligned_reads == 4);
	CHECK(gpu->n_posix_reads + gpu->n_nvfs_reads == 5 && gpu->read_duration_us);
	CHECK(gpu->writes_bytes == MIB + 50 && gpu->n_total_writes == 2);
	CHECK(gpu->n_mmap == 1 && gpu->n_mmap_ok == 1 && gpu->n_mmap_free == 1 && !gpu->reg_bytes);
}

static uint64_t writes_counted(void)
{
	CUfileStatsLevel1_t stats;

	SUCCEEDS(cuFileGetStatsL1(&stats));
	return stats.write_ops.ok;
}

static void counting_stops_starts_and_resets(void)
{
	SUCCEEDS(cuFileSetStatsLevel(1));
	do_some_of_everything();
	SUCCEEDS(cuFileStatsStop());
	do_some_of_everything();
	EQUAL(writes_counted(), 1);
	SUCCEEDS(cuFileStatsReset());
	EQUAL(writes_counted(), 0);
	SUCCEEDS(cuFileStatsStart());
	do_some_of_everything();
	EQUAL(writes_counted(), 1);
	SUCCEEDS(cuFileDriverClose_v2());
	SUCCEEDS(cuFileSetStatsLevel(1));
	EQUAL(writes_counted(), 0);
}

#endif

const struct test stats_tests[] = {
	TEST(a_level_must_be_on_to_be_read),
	TEST(the_layout_is_that_of_the_chosen_version),
#if HEADER_VERSION >= VERSION_WITH_STATS
	TEST(level_1_counts_calls_bytes_and_time),
	TEST(level_2_counts_sizes_and_level_3_gpus),
	TEST(counting_stops_starts_and_resets),
#endif
	{0},
};
