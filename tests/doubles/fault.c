/* Decides which calls of a double meet a fault. */
#include "tests/doubles/fault.h"

#include "engine/base/parse.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GATE_POLL_US 5000

uint64_t setting_number(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);
	uint64_t value = otherwise;

	if (text && *text && parse_u64(text, &value) < 0) {
		fprintf(stderr, "%s=%s is not a number\n", variable, text);
		abort();
	}
	return value;
}

static atomic_uint_fast64_t random_state;

__attribute__((constructor)) static void seed_random(void)
{
	random_state = setting_number("TEST_SEED", 1) << 32;
}

uint64_t next_random(void)
{
	uint64_t value = (atomic_fetch_add(&random_state, 1) + 1) * 0x9e3779b97f4a7c15;

	value = (value ^ (value >> 31)) * 0xd6e8feb86659fd93;
	return value ^ (value >> 32);
}

static const char *setting(const char *prefix, const char *name)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "%s_%s", prefix, name);
	return getenv(variable);
}

void fault_load(struct fault *fault, const char *prefix, const char *name)
{
	const char *value = setting(prefix, name);
	size_t length;

	if (!value)
		return;
	length = strcspn(value, ":%@");
	snprintf(fault->call, sizeof(fault->call), "%.*s", (int)length, value);
	fault->mode = value[length];
	fault->gate = setting(prefix, "WHILE");
	if (fault->mode == '@' && fault->gate)
		return;
	if (fault->mode && (parse_u64(value + length + 1, &fault->number) < 0 || !fault->number)) {
		fprintf(stderr, "%s_%s=%s needs a count from 1 up\n", prefix, name, value);
		abort();
	}
}

static bool gate_is_open(const struct fault *fault)
{
	return !fault->gate || access(fault->gate, F_OK) == 0;
}

static bool names_call(const struct fault *fault, const char *call)
{
	size_t length = strlen(fault->call);

	if (strcmp(fault->call, "any") == 0)
		return true;
	return length && strncmp(fault->call, call, length) == 0 &&
	       (!call[length] || call[length] == '_');
}

static bool counts_down_to_zero(const struct fault *fault)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bool strikes;
	struct stat st;

	pthread_mutex_lock(&lock);
	strikes = stat(fault->gate, &st) == 0 && st.st_size > 0 &&
		  truncate(fault->gate, st.st_size - 1) == 0 && st.st_size == 1;
	pthread_mutex_unlock(&lock);
	return strikes;
}

bool fault_strikes(struct fault *fault, const char *call)
{
	if (!names_call(fault, call) || !gate_is_open(fault))
		return false;
	if (fault->mode == '@')
		return counts_down_to_zero(fault);
	if (fault->mode == '%')
		return next_random() % fault->number == 0;
	return !fault->mode || atomic_fetch_add(&fault->matches, 1) + 1 == fault->number;
}

void fault_hang(const struct fault *fault)
{
	while (gate_is_open(fault))
		usleep(GATE_POLL_US);
}
