/* The layout that the policy asks for: code, a guard, then data. No segment holds the ELF header,
   so strip changes nothing that is signed. occlum-cc fills in the names between @ signs.
   A comment that starts with "dynamic:" is part of the script for a module, and for its host.
   One that starts with "shuffled:" is part of that for --shuffle. */
ENTRY(_start)

ASSERT(@POLICY@ == 2 || !DEFINED(__occlum_vault),
       "the vault needs policy 2 of the gs profile; --policy=2 names any code that cannot take it")
/* Only policy 2's libc has these. ld evaluates such a line if the name is used and not defined. */
PROVIDE(sa_alloc = ASSERT(0, "the vault needs policy 2 of the gs profile, and its libc"));
PROVIDE(sa_free = ASSERT(0, "the vault needs policy 2 of the gs profile, and its libc"));

PHDRS {
  code PT_LOAD FLAGS(5);
  constants PT_LOAD FLAGS(4);
  variables PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC FLAGS(6);
  policy PT_NOTE FLAGS(4);
  tls PT_TLS FLAGS(4);
  stack PT_GNU_STACK FLAGS(6);
  /* shuffled: pieces PT_LOAD FLAGS(4); */
  /* dynamic: frames PT_GNU_EH_FRAME FLAGS(4); */
}

SECTIONS {
  . = 0; /* or ld would not mark the file as position-independent */
  .text : {
    HIDDEN(__occlum_code_start = .);
    QUAD(0x0b0f0b0f0b0f0b0f) /* ud2: tools take a symbol at address 0 for a discarded one */
    *(.text.unlikely .text.unlikely.*) *(.text.exit .text.exit.*) *(.text.startup .text.startup.*)
    *(.text.hot .text.hot.*) *(.text .text.*) *(.init) *(.fini)
    /* dynamic: . = ALIGN(16); HIDDEN(__occlum_plt = .); */
    *(.plt .plt.* .iplt)
    /* dynamic: HIDDEN(__occlum_stubs = .); . += (__occlum_stubs - __occlum_plt) * 5;
       HIDDEN(__occlum_stubs_end = .); */
    INPUT_SECTION_FLAGS(SHF_EXECINSTR) *(*)
    KEEP(*(.occlum.reach))
    HIDDEN(__occlum_code_end = .);
  } :code
  PROVIDE(__executable_start = __occlum_code_start);
  PROVIDE(etext = .); PROVIDE(_etext = .);

  . = ALIGN(0x1000) + @GAP@;
  /* An mpx check of a base register must pass for any access within a page of it. */
  .margin : { LONG(0) . += @PROFILE@ == 1 ? 0x1000 : 0; } :constants
  .note.occlum : ALIGN(4) {
    LONG(7) LONG(DEFINED(__occlum_vault) || @PIECES@ ? 12 : 8) LONG(1)
    LONG(0x6c63634f) LONG(0x6d75) /* "Occlum" */
    LONG(@POLICY@) LONG(@PROFILE@)
    /* A third word holds the flags, if there are any: 1 for the vault, and 2 for pieces. */
    FILL((1 + @PIECES@) << 24) . += DEFINED(__occlum_vault) ? 4 : 0;
    FILL(@PIECES@ << 24) . += @PIECES@ && !DEFINED(__occlum_vault) ? 4 : 0;
  } :constants :policy
  .note.gnu.build-id : { *(.note.gnu.build-id) } :constants :policy
  .gnu.hash : { *(.gnu.hash) } :constants
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  /* dynamic: .gnu.version : { *(.gnu.version) }
     .gnu.version_d : { *(.gnu.version_d) } .gnu.version_r : { *(.gnu.version_r) }
     .rela.plt : { *(.rela.plt) } */
  .rela.dyn : {
    HIDDEN(__occlum_relocations_start = .);
    *(.rela.*)
    HIDDEN(__occlum_relocations_end = .);
  }
  .rodata : {
    PROVIDE_HIDDEN(__occlum_targets = .);
    KEEP(*(.occlum.targets))
    PROVIDE_HIDDEN(__occlum_targets_end = .);
    *(.rodata .rodata.* .lrodata .lrodata.*)
  }
  .eh_frame : {
    PROVIDE_HIDDEN(__eh_frame_start = .);
    KEEP(*(.eh_frame))
    PROVIDE_HIDDEN(__eh_frame_end = .);
    /* dynamic: LONG(0) */
  }
  .eh_frame_hdr : ALIGN(4) { /* only in a program that has the unwinder */
    PROVIDE_HIDDEN(__eh_frame_hdr_start = .);
    KEEP(*(.eh_frame_hdr))
    PROVIDE_HIDDEN(__eh_frame_hdr_end = .);
  } /* dynamic: :constants :frames */
  .gcc_except_table : { *(.gcc_except_table .gcc_except_table.*) } /* dynamic: :constants */

  . = ALIGN(0x1000);
  .dynamic : { *(.dynamic) } :variables :dynamic
  .tdata : { *(.tdata .tdata.*) } :variables :tls
  .tbss : { *(.tbss .tbss.* .tcommon) } :variables :tls
  .init_array : ALIGN(8) {
    PROVIDE_HIDDEN(__init_array_start = .);
    KEEP(*(.preinit_array))
    KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) SORT_BY_INIT_PRIORITY(.ctors.*)))
    KEEP(*(.init_array .ctors))
    PROVIDE_HIDDEN(__init_array_end = .);
  } :variables
  .fini_array : ALIGN(8) {
    PROVIDE_HIDDEN(__fini_array_start = .);
    KEEP(*(SORT_BY_INIT_PRIORITY(.fini_array.*) SORT_BY_INIT_PRIORITY(.dtors.*)))
    KEEP(*(.fini_array .dtors))
    PROVIDE_HIDDEN(__fini_array_end = .);
  }
  .got : { *(.got .igot .got.plt .igot.plt) }
  .data : { *(.data.rel.ro .data.rel.ro.*) *(.data .data.* .ldata .ldata.*) }
  PROVIDE(edata = .); PROVIDE(_edata = .);
  .bss : {
    PROVIDE(__bss_start = .);
    *(.dynbss .bss .bss.* COMMON .lbss .lbss.* LARGE_COMMON)
    . = DEFINED(__occlum_checked_call) ? ALIGN(0x1000) : .;
    PROVIDE_HIDDEN(__occlum_callable = .);
    . += DEFINED(__occlum_checked_call) ? ALIGN(SIZEOF(.text) / 8 + 1, 0x1000) : 0;
    PROVIDE_HIDDEN(__occlum_callable_end = .);
    . += 8; /* so that the address of a last, empty object is still inside the data */
  }
  PROVIDE(end = .); PROVIDE(_end = .);
  /* shuffled: . = ALIGN(0x1000); .occlum.pieces : { @TABLE@ } :pieces */

  .comment 0 : { *(.comment) } /* occlum-cc reads it, so no option may drop it as an orphan */
  /* dynamic: .occlum.plt 0 (INFO) : { LONG(__occlum_plt) LONG(__occlum_stubs) LONG(__occlum_stubs_end) } */
  /DISCARD/ : { *(.occlum.asm .occlum.why .note.* .interp) }
}
