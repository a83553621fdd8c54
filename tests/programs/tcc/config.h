/* What tcc's configure script would write. The build only compiles to objects. */
#define TCC_VERSION "0.9.27"
#define TCC_TARGET_X86_64 1
#define CONFIG_TCC_STATIC 1
#define CONFIG_TCCDIR "/nonexistent"
