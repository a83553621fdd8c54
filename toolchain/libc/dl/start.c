/* A host's entry point. Its `main` may be in a module, whose address is not known so early. */
#define IS_HOST
#define main __dl_main
#include "../crt/start.c"
#undef main

int main(int, char **, char **);

hidden int __dl_main(int argc, char **argv, char **envp) { return main(argc, argv, envp); }
