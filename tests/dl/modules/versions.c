/* Two versions of one function. With USER, a module that needs both. */
#ifdef USER
int old_answer(void), answer(void);
__asm__(".symver old_answer,answer@V1");

int both(void) { return 10 * old_answer() + answer(); }
#else
int first(void) { return 1; }

int second(void) { return 2; }

__asm__(".symver first,answer@V1\n.symver second,answer@@V2");
#endif
