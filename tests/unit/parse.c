/* Numbers, sizes, switches and identifiers as people write them. */
#include "engine/base/parse.h"
#include "engine/base/util.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define UNTOUCHED 77

struct example {
	const char *text;
	int error;
	uint64_t value;
};

static void check(int (*parse)(const char *, uint64_t *), const struct example *examples,
		  size_t count)
{
	for (const struct example *example = examples; example < examples + count; example++) {
		uint64_t value = UNTOUCHED;
		int error = parse(example->text, &value);

		if (error != example->error || value != (error ? UNTOUCHED : example->value))
			fail_msg("'%s' gives %d and %llu", example->text, error,
				 (unsigned long long)value);
	}
}

static void a_number_is_decimal_or_hexadecimal_and_whole(void **state)
{
	static const struct example examples[] = {
		{"0", 0, 0},
		{"010", 0, 10},
		{" 0X1f\t", 0, 31},
		{"18446744073709551615", 0, UINT64_MAX},
		{"18446744073709551616", -ERANGE, 0},
		{"", -EINVAL, 0},
		{"-1", -EINVAL, 0},
		{"+1", -EINVAL, 0},
		{"0x", -EINVAL, 0},
		{"1 2", -EINVAL, 0},
		{"1k", -EINVAL, 0},
	};

	(void)state;
	check(parse_u64, examples, ARRAY_SIZE(examples));
}

static void every_unit_of_a_size_is_a_power_of_1024(void **state)
{
	static const struct example examples[] = {
		{"4294967296", 0, 4 * GIB}, {"12 B", 0, 12},
		{"4k", 0, 4 * KIB},	    {"256MiB", 0, 256 * MIB},
		{"256 mb", 0, 256 * MIB},   {"1.5G", 0, 1536 * MIB},
		{"0.25Ti", 0, 256 * GIB},   {"16383P", 0, UINT64_C(16383) << 50},
		{"16384P", -ERANGE, 0},	    {"1.5", -EINVAL, 0},
		{"1.M", -EINVAL, 0},	    {"1,5M", -EINVAL, 0},
		{"M", -EINVAL, 0},	    {"1MM", -EINVAL, 0},
		{"1iB", -EINVAL, 0},	    {"1e6", -EINVAL, 0},
	};

	(void)state;
	check(parse_size, examples, ARRAY_SIZE(examples));
}

static int parse_switch_as_number(const char *text, uint64_t *value)
{
	bool on;
	int error = parse_switch(text, &on);

	if (!error)
		*value = on;
	return error;
}

static void a_switch_takes_the_usual_words_in_any_case(void **state)
{
	static const struct example examples[] = {
		{"YES", 0, 1},	  {"On", 0, 1},	     {"true", 0, 1},	   {"1", 0, 1},
		{"no", 0, 0},	  {"OFF", 0, 0},     {"False", 0, 0},	   {"0", 0, 0},
		{"", -EINVAL, 0}, {"2", -EINVAL, 0}, {"yess", -EINVAL, 0},
	};

	(void)state;
	check(parse_switch_as_number, examples, ARRAY_SIZE(examples));
}

static void hexadecimal_bytes_have_their_exact_length(void **state)
{
	uint8_t bytes[2];

	(void)state;
	assert_int_equal(parse_hex("0aFf", bytes, 2), 0);
	assert_memory_equal(bytes, "\x0a\xff", 2);
	assert_int_equal(parse_hex("0af", bytes, 2), -EINVAL);
	assert_int_equal(parse_hex("0aff0", bytes, 2), -EINVAL);
	assert_int_equal(parse_hex("0aff ", bytes, 2), -EINVAL);
	assert_int_equal(parse_hex("0x0a", bytes, 2), -EINVAL);
}

static void a_uuid_reads_and_prints_as_nvidia_smi_has_it(void **state)
{
	static const char printed[] = "GPU-00112233-4455-6677-8899-aabbccddeeff";
	static const char *const forms[] = {printed, printed + 4,
					    "00112233445566778899AABBCCDDEEFF"};
	char text[UUID_TEXT_SIZE];
	uint8_t uuid[UUID_SIZE];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		assert_int_equal(parse_uuid(forms[i], uuid), 0);
		assert_string_equal(format_uuid(uuid, text), printed);
	}
	assert_int_equal(parse_uuid("0", uuid), -EINVAL);
	assert_int_equal(parse_uuid("GPU-00112233", uuid), -EINVAL);
	assert_int_equal(parse_uuid("00112233445566778899aabbccddeeff0", uuid), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_number_is_decimal_or_hexadecimal_and_whole),
		cmocka_unit_test(every_unit_of_a_size_is_a_power_of_1024),
		cmocka_unit_test(a_switch_takes_the_usual_words_in_any_case),
		cmocka_unit_test(hexadecimal_bytes_have_their_exact_length),
		cmocka_unit_test(a_uuid_reads_and_prints_as_nvidia_smi_has_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
