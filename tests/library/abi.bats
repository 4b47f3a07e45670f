# What the public headers and the library promise, beyond the numbers in tests/unit/abi.c.

load ../helpers

@test "libgdsfs exports its public functions and nothing else" {
	require_command nm
	diff <(nm -D --defined-only "$BUILD/lib/libgdsfs.so.1" |
		awk '$2 != "A" && $3 !~ /^_/ { sub(/@.*/, "", $3); print $3 }' | sort) \
		"$ROOT/tests/library/symbols.txt"
	diff <(grep -o '\bgdsfs_[a-z_]*(' "$BUILD/include/gdsfs/gdsfs.h" | tr -d '(' | sort -u) \
		"$ROOT/tests/library/symbols.txt"
}

@test "libgdsfs has no way to end its program" {
	require_command nm
	not grep -wE 'exit|_exit|abort' <(nm -D --undefined-only "$BUILD/lib/libgdsfs.so.1")
}

@test "libgdsfs needs neither CUDA nor libfuse to load" {
	not grep -E 'libcuda|libcufile|libfuse' <(ldd "$BUILD/lib/libgdsfs.so.1")
}

@test "the headers stand alone in C99 and C++, and the ioctls' structs have no padding" {
	require_command cc
	echo '#include <gdsfs/ioctl.h>' >ioctl.c
	echo '#include <gdsfs/gdsfs.h>' >library.c
	cc -std=c99 -pedantic -Wall -Wpadded -Werror -fsyntax-only -I "$BUILD/include" ioctl.c
	cc -std=c99 -pedantic -Wall -Werror -fsyntax-only -I "$BUILD/include" library.c
	require_command c++
	c++ -x c++ -std=c++11 -pedantic -Wall -Werror -fsyntax-only -I "$BUILD/include" library.c
}
