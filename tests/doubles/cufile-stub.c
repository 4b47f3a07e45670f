/* A link-time stub of libcufile: it has the names, and says so when one is called. */
#include <stdio.h>

#define STUB(name)                                            \
	long name(void);                                      \
	long name(void)                                       \
	{                                                     \
		puts("You are running with a stub library."); \
		return -1;                                    \
	}

STUB(cuFileDriverOpen)
STUB(cuFileHandleRegister)
STUB(cuFileHandleDeregister)
STUB(cuFileBufRegister)
STUB(cuFileBufDeregister)
STUB(cuFileRead)
STUB(cuFileWrite)
