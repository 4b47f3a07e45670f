/* Parses numbers, sizes, switches and identifiers. */
#include "engine/base/parse.h"

#include "engine/base/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *skip_blanks(const char *text)
{
	return text + strspn(text, " \t");
}

/* Reads the number at the start of `text`, and points *rest past it and any blanks. */
static int leading_number(const char *text, uint64_t *value, const char **rest)
{
	char *end;

	text = skip_blanks(text);
	if (!isdigit((unsigned char)*text))
		return -EINVAL;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	*rest = end;
	return errno ? -ERANGE : 0;
}

int parse_u64(const char *text, uint64_t *value)
{
	uint64_t number;
	const char *rest;
	int error = leading_number(text, &number, &rest);

	if (error)
		return error;
	if (*skip_blanks(rest))
		return -EINVAL;
	*value = number;
	return 0;
}

/* Returns the bytes in the unit that `text` names, or 0. */
static uint64_t unit_size(const char *text)
{
	static const char letters[] = "kmgtp";
	const char *letter = *text ? strchr(letters, tolower((unsigned char)*text)) : NULL;
	uint64_t unit = 1;

	if (letter) {
		unit <<= 10 * (letter - letters + 1);
		text += tolower((unsigned char)text[1]) == 'i' ? 2 : 1;
	}
	if (tolower((unsigned char)*text) == 'b')
		text++;
	return *skip_blanks(text) ? 0 : unit;
}

int parse_size(const char *text, uint64_t *bytes)
{
	uint64_t whole, unit, total;
	double fraction = 0, place = 1;
	const char *rest;
	int error = leading_number(text, &whole, &rest);

	if (error)
		return error;
	/* By hand, because strtod follows the application's locale. */
	if (rest[0] == '.' && isdigit((unsigned char)rest[1])) {
		for (rest++; isdigit((unsigned char)*rest); rest++) {
			place /= 10;
			fraction += (*rest - '0') * place;
		}
	}
	unit = unit_size(skip_blanks(rest));
	if (unit == 0 || (unit == 1 && place < 1))
		return -EINVAL;
	if (__builtin_mul_overflow(whole, unit, &total) ||
	    __builtin_add_overflow(total, (uint64_t)(fraction * (double)unit), &total))
		return -ERANGE;
	*bytes = total;
	return 0;
}

int parse_switch(const char *text, bool *value)
{
	static const char *const words[] = {"no", "yes", "off", "on", "false", "true", "0", "1"};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*value = i % 2;
			return 0;
		}
	}
	return -EINVAL;
}

int parse_hex(const char *text, uint8_t *bytes, size_t size)
{
	if (strspn(text, "0123456789abcdefABCDEF") != 2 * size || text[2 * size])
		return -EINVAL;
	for (size_t i = 0; i < size; i++) {
		const char pair[] = {text[2 * i], text[2 * i + 1], '\0'};

		bytes[i] = (uint8_t)strtoul(pair, NULL, 16);
	}
	return 0;
}

int parse_uuid(const char *text, uint8_t uuid[UUID_SIZE])
{
	char digits[2 * UUID_SIZE + 1] = "";
	size_t count = 0;

	if (strncasecmp(text, "GPU-", 4) == 0 || strncasecmp(text, "MIG-", 4) == 0)
		text += 4;
	for (; *text; text++) {
		if (*text == '-')
			continue;
		if (count == sizeof(digits) - 1)
			return -EINVAL;
		digits[count++] = *text;
	}
	return parse_hex(digits, uuid, UUID_SIZE);
}

const char *format_uuid(const uint8_t uuid[UUID_SIZE], char text[UUID_TEXT_SIZE])
{
	char *at = stpcpy(text, "GPU");

	for (int i = 0; i < UUID_SIZE; i++) {
		bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

		at += snprintf(at, (size_t)(text + UUID_TEXT_SIZE - at), "%s%02x",
			       starts_group ? "-" : "", uuid[i]);
	}
	return text;
}
